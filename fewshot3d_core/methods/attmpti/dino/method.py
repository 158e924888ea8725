"""attmpti-dino as a `Method`: patch features, label propagation, and boxes fitted to the segments."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fewshot3d_core.backbones import dinov2
from fewshot3d_core.frame import Frame
from fewshot3d_core.geometry.point_grid import sample_point_grids
from fewshot3d_core.geometry.views import render_frame_views
from fewshot3d_core.methods.attmpti.box_fitting import FittedSettings, build_prediction, stack_example_sizes
from fewshot3d_core.methods.attmpti.dino.encoder import DinoEncoder, DinoEncoderSettings
from fewshot3d_core.methods.attmpti.dino.segmenter import DinoSegmenter, DinoSegmenterSettings
from fewshot3d_core.methods.base import Method, MethodConfig
from fewshot3d_core.methods.common.features import SupportFeatures
from fewshot3d_core.methods.common.fingerprint import hash_module
from fewshot3d_core.methods.prediction import Prediction
from fewshot3d_core.methods.support import (
    EncodedSupport,
    NamedTensors,
    SupportExample,
    SupportSet,
    add_prefix,
    get_group,
)

_FEATURE_VERSION = 1
"""Increment it when a code change alters the output of `encode_support`."""
_FEATURE_GROUP, _HAS_COLOR = "features", "has_color"


class DinoMptiConfig(MethodConfig):
    encoder: DinoEncoderSettings
    segmenter: DinoSegmenterSettings = DinoSegmenterSettings()
    detector: FittedSettings = FittedSettings()

    def build(self) -> "DinoMptiMethod":
        return DinoMptiMethod(self)

    def with_quality(self, quality: int) -> "DinoMptiConfig":
        encoder = self.encoder.model_copy(update={"patches": quality * self.encoder.patches})
        return self.model_copy(update={"encoder": encoder})


@dataclass(frozen=True, eq=False)
class FittedDinoMpti:
    classify_patches: Callable[[Tensor], Tensor]
    sizes: list[np.ndarray]
    """For each class, the sorted extents [S, 3] of its examples."""
    uses_color: bool
    """False if no positive example has color, so that frames are compared with the examples by their normals."""


class DinoMptiMethod(Method[FittedDinoMpti]):
    def __init__(self, config: DinoMptiConfig) -> None:
        self.encoder, self.segmenter = DinoEncoder(config.encoder), DinoSegmenter(config.segmenter)

    def get_modules(self) -> dict[str, nn.Module]:
        return {"encoder": self.encoder, "segmenter": self.segmenter}

    @property
    def backend(self) -> str:
        return self.encoder.backend

    def warm_up(self) -> None:
        self.encoder.warm_up()

    def encode_support(self, example: SupportExample) -> NamedTensors:
        tensors = add_prefix(_FEATURE_GROUP, self.encoder.encode_support(example).to_tensors())
        return tensors | {_HAS_COLOR: torch.tensor([float(example.frame.color is not None)])}

    def fit(self, support_set: SupportSet[EncodedSupport]) -> FittedDinoMpti:
        uses_color = any(shot.tensors[_HAS_COLOR].item() for shots in support_set.positives for shot in shots)
        features = replace(support_set.decode(_decode_features), colored=uses_color)
        return FittedDinoMpti(self.segmenter.fit(features), stack_example_sizes(features), uses_color)

    def predict(self, frame: Frame, fitted: FittedDinoMpti) -> list[Prediction]:
        frame = frame if fitted.uses_color else frame.without_color()
        views = render_frame_views(frame, self.encoder.feature_means.device)
        grids, inverse_indices = sample_point_grids(views)
        probabilities = []
        for view, grid in zip(views, grids, strict=True):
            features = self.encoder(view)
            patches = fitted.classify_patches(features.flatten(0, 1)).T.unflatten(1, features.shape[:2])
            points = functional.interpolate(patches[None], grid.depth.shape, mode="bilinear")[0]
            probabilities.append((points * (grid.depth > 0)).flatten(1))
        xyz = torch.cat([(grid.xyz * (grid.depth > 0)).flatten(1) for grid in grids], 1)
        return [build_prediction(xyz.T, torch.cat(probabilities, 1).T, inverse_indices, fitted.sizes)]

    def compute_fingerprint(self) -> str:
        return hash_module(self.encoder, _FEATURE_VERSION, self.encoder.settings, dinov2.REVISION, self.backend)


def _decode_features(support: EncodedSupport) -> SupportFeatures:
    return SupportFeatures(**get_group(_FEATURE_GROUP, support.tensors))
