import gzip
import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from safetensors import safe_open

from fewshot3d_core import FewShot3D
from fewshot3d_core.checkpoint import CHECKPOINT_VERSION, rename_config_keys, rename_tensor_keys
from fewshot3d_core.methods.config import parse_model_config
from fewshot3d_core.network import PRESET_DIRECTORY, Network, list_presets, preset_config

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def finetuned_path(tmp_path):
    """Written by version 0.1.0's `finetune`, from a small config whose large tensors are constant."""
    path = tmp_path / "finetuned.safetensors"
    path.write_bytes(gzip.decompress((FIXTURES / "format1-finetuned.safetensors.gz").read_bytes()))
    return path


def read_header(path):
    with safe_open(path, framework="pt") as file:
        return json.loads(file.metadata()["fewshot3d"])


def test_a_finetuned_checkpoint_of_format_1_keeps_every_weight_in_use(finetuned_path):
    assert read_header(finetuned_path)["version"] == 1
    stored = safetensors.torch.load_file(finetuned_path)
    loaded = {weight.numpy().tobytes() for weight in Network.load(finetuned_path).state_dict().values()}
    dropped = {name for name, weight in stored.items() if weight.numpy().tobytes() not in loaded}
    assert dropped == {"detector.voting.voting.change.weight", "detector.voting.voting.change.bias"}


def test_a_checkpoint_and_a_bank_of_format_1_run_together(finetuned_path, tmp_path, later_view):
    model = FewShot3D.load(finetuned_path, shutil.copy(FIXTURES / "format1.bank", tmp_path))
    assert list(model(later_view.frame).class_names.values()) == ["ball", "boîte à céréales"]


def test_a_migrated_checkpoint_is_saved_in_the_current_format(finetuned_path, tmp_path):
    network = Network.load(finetuned_path)
    network.save(tmp_path / "saved.safetensors")
    reloaded = Network.load(tmp_path / "saved.safetensors")
    assert read_header(tmp_path / "saved.safetensors")["version"] == CHECKPOINT_VERSION == 2
    assert reloaded.config == network.config
    torch.testing.assert_close(reloaded.state_dict(), network.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("preset", list_presets())
def test_a_presets_weights_load_by_path_with_its_config(preset):
    assert Network.load(PRESET_DIRECTORY / f"{preset}.safetensors").config == preset_config(preset)


def test_a_metadet3d_checkpoint_of_format_1_keeps_every_weight():
    path = PRESET_DIRECTORY / "metadet3d.safetensors"
    assert read_header(path)["version"] == 1
    stored, loaded = safetensors.torch.load_file(path), Network.load(path).state_dict()
    assert len(stored) == len(loaded) and stored.keys() != loaded.keys()
    for old_key, new_key in [
        ("encoder.levels.1.of_features", "encoder.levels.1.feature_projection"),
        ("detector.clustering.pointnet.of_offsets", "detector.clustering.pointnet.offset_projection"),
        ("encoder.reweighting.of_size", "encoder.reweighting.size_projection"),
        ("encoder.reweighting.weights.1", "encoder.reweighting.output.1"),
        ("detector.voting.change", "detector.voting.feature_residual"),
    ]:
        assert torch.equal(stored[f"{old_key}.weight"], loaded[f"{new_key}.weight"])


def test_a_newer_format_is_refused(tmp_path):
    header = json.dumps({"version": CHECKPOINT_VERSION + 1})
    safetensors.torch.save_file({}, tmp_path / "new.safetensors", {"fewshot3d": header})
    with pytest.raises(ValueError, match="upgrade fewshot3d"):
        Network.load(tmp_path / "new.safetensors")


def test_config_keys_are_renamed_moved_and_removed():
    config = {"a": {"old": 1, "unused": 2, "moved": 3}, "b": None}
    renames = {"a.old": "a.new", "a.unused": None, "a.moved": "c.moved", "b.absent": "b.other"}
    assert rename_config_keys(config, renames) == {"a": {"new": 1}, "b": None, "c": {"moved": 3}}
    assert config["a"] == {"old": 1, "unused": 2, "moved": 3}


def test_tensor_keys_are_renamed_in_order():
    renames = [(r"^a\.(\d)\.old\.", r"a.\1.new."), (r"^a\.1\.new\.", None)]
    weights = {"a.0.old.weight": 0, "a.1.old.weight": 1, "b.old.weight": 2}
    assert rename_tensor_keys(weights, renames) == {"a.0.new.weight": 0, "b.old.weight": 2}


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"encoder": {"kind": "lifted"}, "segmenter": {"kind": "mpti"}}, "segmenter.kind"),
        ({"encoder": {"kind": "attmpti"}, "detector": {"kind": "scaled"}}, "detector.kind"),
        ({"encoder": {"kind": "pointnet"}, "segmenter": {"kind": "ridge"}}, "segmenter"),
        ({"encoder": {"kind": "unknown"}}, "encoder.kind must be one of"),
        ({}, "encoder.kind must be one of"),
    ],
)
def test_a_config_that_mixes_methods_is_refused(config, cause):
    with pytest.raises(ValueError, match=cause):
        parse_model_config(config)
