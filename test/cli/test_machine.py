from pathlib import Path

from huggingface_hub import constants

from fewshot3d_core.backbones import dinov2


def test_doctor_runs_the_model_and_reads_the_bank(taught_cli):
    diagnostics = taught_cli.run_json("doctor --device cpu")
    assert diagnostics["problems"] == []
    assert diagnostics["device"].startswith("cpu") and diagnostics["backend"].startswith("ONNX Runtime")
    assert "2 examples" in diagnostics["bank"]


def test_doctor_reports_every_problem_and_downloads_nothing(fewshot3d, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", "empty")
    diagnostics = fewshot3d.run_json("doctor --device cuda:99 --bank k.txt", exit_code=1)
    assert diagnostics["problems"] == ["device", "model", "bank"]
    assert "fewshot3d download" in diagnostics["model"]
    assert not Path("empty").exists()


def test_the_downloaded_directory_works_as_an_offline_cache(fewshot3d, monkeypatch):
    original = Path(fewshot3d.run_json("download --to offline_cache")["weights"])
    monkeypatch.setattr(constants, "HF_HUB_CACHE", "offline_cache")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert dinov2.fetch_weights().parts[0] == "offline_cache"
    assert dinov2.fetch_weights().read_bytes() == original.read_bytes()
