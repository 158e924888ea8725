"""attMPTI as a `Method`: block-wise point features, a few-shot segmenter, and boxes fitted to its segments."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field
from torch import nn

from fewshot3d_core.frame import Frame
from fewshot3d_core.methods.attmpti.baselines import FineTuningSettings, ProtoNetSettings
from fewshot3d_core.methods.attmpti.box_fitting import FittedSettings, build_prediction, stack_example_sizes
from fewshot3d_core.methods.attmpti.encoder import AttMptiEncoderSettings
from fewshot3d_core.methods.attmpti.mpti import MptiSettings
from fewshot3d_core.methods.base import Method, MethodConfig
from fewshot3d_core.methods.common.features import Segment, SupportFeatures, decode_features, get_sorted_extents
from fewshot3d_core.methods.common.fingerprint import hash_module
from fewshot3d_core.methods.prediction import Prediction
from fewshot3d_core.methods.support import EncodedSupport, NamedTensors, SupportExample, SupportSet

_FEATURE_VERSION = 1
"""Increment it when a code change alters the output of `encode_support`."""


class AttMptiConfig(MethodConfig):
    encoder: AttMptiEncoderSettings
    segmenter: Annotated[MptiSettings | ProtoNetSettings | FineTuningSettings, Field(discriminator="kind")] = (
        MptiSettings()
    )
    detector: FittedSettings = FittedSettings()

    def build(self) -> "AttMptiMethod":
        return AttMptiMethod(self)


@dataclass(frozen=True, eq=False)
class FittedAttMpti:
    segment: Segment
    sizes: list[np.ndarray]
    """For each class, the sorted extents [S, 3] of its examples."""


class AttMptiMethod(Method[FittedAttMpti]):
    def __init__(self, config: AttMptiConfig) -> None:
        self.encoder, self.segmenter = config.encoder.build(), config.segmenter.build()

    def get_modules(self) -> dict[str, nn.Module]:
        return {"encoder": self.encoder, "segmenter": self.segmenter}

    def encode_support(self, example: SupportExample) -> NamedTensors:
        foreground, background = self.encoder.encode_support(example)
        return SupportFeatures(foreground, background, get_sorted_extents(example.box.upright())).to_tensors()

    def fit(self, support_set: SupportSet[EncodedSupport]) -> FittedAttMpti:
        features = support_set.decode(decode_features)
        return FittedAttMpti(self.segmenter.fit(features), stack_example_sizes(features))

    def predict(self, frame: Frame, fitted: FittedAttMpti) -> list[Prediction]:
        points = self.encoder.encode(frame)
        return [build_prediction(points.xyz, fitted.segment(points), points.inverse_indices, fitted.sizes)]

    def compute_fingerprint(self) -> str:
        return hash_module(self.encoder, _FEATURE_VERSION, self.encoder.settings)
