"""The checkpoint file: one safetensors file with the config in its header, and the migration of format 1."""

import copy
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from fewshot3d_core.files import write_atomically
from fewshot3d_core.methods.config import get_method_name

CHECKPOINT_VERSION = 2
_HEADER_KEY = "fewshot3d"

CONFIG_KEY_RENAMES: dict[str, dict[str, str | None]] = {
    "attmpti": {"detector.calibrated": None},
}
"""From format 1, by method: the dotted path of a config key, and its new path. None removes the key."""

TENSOR_KEY_RENAMES: dict[str, list[tuple[str, str | None]]] = {
    "default": [
        (r"^detector\.voting\.voting\.change\.", None),
        (r"\.doubt\.builds$", ".base_class_matcher.shape_statistics"),
        (r"\.doubt\.judge\.", ".base_class_matcher.classifier."),
        (r"^(segmenter\.\w+)\.judge\.", r"\1.calibration_mlp."),
        (r"\.spreading\.of_pairs\.", ".propagation.pair_projection."),
        (r"\.spreading\.of_nodes\.", ".propagation.point_projection."),
        (r"\.spreading\.of_classes\.", ".propagation.class_projection."),
        (r"\.spreading\.of_shapes\.", ".propagation.shape_projection."),
        (r"\.spreading\.", ".propagation."),
        (r"^detector\.voting\.describe\.", "detector.voting.input_projection."),
        (r"^detector\.boxes\.heading\.judge\.", "detector.boxes.heading.bin_mlp."),
        (r"^detector\.boxes\.trust\.", "detector.boxes.confidence_head."),
    ],
    "metadet3d": [
        (r"\.of_features\.", ".feature_projection."),
        (r"\.of_offsets\.", ".offset_projection."),
        (r"^encoder\.reweighting\.of_(shape|size)\.", r"encoder.reweighting.\1_projection."),
        (r"^encoder\.reweighting\.weights\.", "encoder.reweighting.output."),
        (r"^detector\.voting\.change\.", "detector.voting.feature_residual."),
    ],
}
"""From format 1, by method: patterns and their replacements for `re.sub`, applied in order. None removes the tensor."""


class Checkpoint(NamedTuple):
    config: dict[str, Any]
    weights: dict[str, Tensor]


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint, and migrate it to the current format in memory."""
    try:
        with safe_open(path, framework="pt") as file:
            metadata, weights = file.metadata() or {}, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(f"{path} is not a safetensors checkpoint: {error}") from None
    if _HEADER_KEY not in metadata:
        raise ValueError(f"{path} is not a fewshot3d checkpoint")
    header = json.loads(metadata[_HEADER_KEY])
    version, config = header["version"], header.get("config")
    if version > CHECKPOINT_VERSION:
        raise ValueError(f"{path} has checkpoint format {version}; upgrade fewshot3d to open it")
    if version == 1:
        method = get_method_name(config) or ""
        config = rename_config_keys(config, CONFIG_KEY_RENAMES.get(method, {}))
        weights = rename_tensor_keys(weights, TENSOR_KEY_RENAMES.get(method, []))
    return Checkpoint(config, weights)


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Write a checkpoint atomically, in the current format."""
    header = json.dumps({"version": CHECKPOINT_VERSION, "config": checkpoint.config})
    weights = {name: weight.detach().cpu().contiguous() for name, weight in checkpoint.weights.items()}
    write_atomically(path, save(weights, {_HEADER_KEY: header}))


def rename_config_keys(config: dict[str, Any], renames: Mapping[str, str | None]) -> dict[str, Any]:
    """Return a copy of `config` after the `renames`. Paths that it lacks are skipped."""
    config = copy.deepcopy(config)
    for old_path, new_path in renames.items():
        *groups, key = old_path.split(".")
        parent = config
        for group in groups:
            parent = parent.get(group) or {}
        if key not in parent:
            continue
        value = parent.pop(key)
        if new_path is not None:
            *groups, key = new_path.split(".")
            parent = config
            for group in groups:
                parent = parent.setdefault(group, {})
            parent[key] = value
    return config


def rename_tensor_keys(weights: dict[str, Tensor], renames: Sequence[tuple[str, str | None]]) -> dict[str, Tensor]:
    """Return `weights` after the `renames`."""
    for pattern, replacement in renames:
        if replacement is None:
            weights = {name: weight for name, weight in weights.items() if not re.search(pattern, name)}
        else:
            weights = {re.sub(pattern, replacement, name): weight for name, weight in weights.items()}
    return weights
