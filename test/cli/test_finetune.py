import pytest
import torch
from typer.testing import CliRunner

from fewshot3d_core import FewShot3D
from fewshot3d_core.cli.main import app
from fewshot3d_core.network import Network

NAMES = ["can", "mug"]


@pytest.fixture(scope="module")
def bank(tmp_path_factory, taught_view):
    path = tmp_path_factory.mktemp("finetune") / "my.bank"
    model = FewShot3D.load(bank=path)
    for name in NAMES:
        model.add_support(name, taught_view.frame, mask=taught_view.mask(name))
    model.configure_class("mug", match="category")
    model.close()
    return path


def test_fine_tuning_updates_only_the_metric_learners_and_still_detects_the_classes(bank, tmp_path, later_view):
    tuned = tmp_path / "tuned.safetensors"
    result = CliRunner().invoke(app, ["finetune", str(tuned), "--bank", str(bank), "--steps", "20"])
    assert result.exit_code == 0, result.output
    assert "Only the category branch is tuned" in result.output
    model = FewShot3D.load(tuned, bank)
    before = Network.load("default").state_dict()
    updated = [name for name, weight in model.network.state_dict().items() if not torch.equal(weight, before[name])]
    assert {name.rsplit(".", 2)[0] for name in updated} == {
        f"segmenter.{h}.background.metric" for h in ("colored", "plain")
    }
    assert sorted(detection.name for detection in model(later_view.frame).detections) == NAMES


@pytest.mark.parametrize(
    "arguments, cause",
    [(["--bank", "missing.bank"], "there is no bank"), (["--preset", "metadet3d"], "like the default preset")],
)
def test_an_invalid_request_writes_no_checkpoint(bank, tmp_path, arguments, cause):
    result = CliRunner().invoke(app, ["finetune", str(tmp_path / "t.safetensors"), "--bank", str(bank), *arguments])
    assert result.exit_code == 1 and cause in result.output
    assert list(tmp_path.iterdir()) == []
