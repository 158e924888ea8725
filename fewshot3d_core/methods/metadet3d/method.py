"""Meta-Det3D as a `Method`: seeds from PointNet++, then voting and proposals with each class's channel weights."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from fewshot3d_core.frame import Frame
from fewshot3d_core.geometry.transforms import build_yaw_rotation
from fewshot3d_core.methods.base import Method, MethodConfig
from fewshot3d_core.methods.common.features import get_sorted_extents
from fewshot3d_core.methods.common.fingerprint import hash_module
from fewshot3d_core.methods.metadet3d.detector import GuidedSettings
from fewshot3d_core.methods.metadet3d.encoder import PointNetSettings
from fewshot3d_core.methods.prediction import Prediction
from fewshot3d_core.methods.support import EncodedSupport, NamedTensors, SupportExample, SupportSet

_FEATURE_VERSION = 1
"""Increment it when a code change alters the output of `encode_support`."""


class MetaDet3DConfig(MethodConfig):
    encoder: PointNetSettings
    segmenter: None = None
    detector: GuidedSettings = GuidedSettings()

    def build(self) -> "MetaDet3DMethod":
        return MetaDet3DMethod(self)


@dataclass(frozen=True, eq=False)
class FittedMetaDet3D:
    """The means over the examples of each of K classes. Negative examples have no effect."""

    vectors: Tensor
    """[K, W] re-weighting vectors."""
    sizes: Tensor
    """[K, 3] sorted extents."""


class MetaDet3DMethod(Method[FittedMetaDet3D]):
    def __init__(self, config: MetaDet3DConfig) -> None:
        self.encoder, self.detector = config.encoder.build(), config.detector.build()

    def get_modules(self) -> dict[str, nn.Module]:
        return {"encoder": self.encoder, "detector": self.detector}

    def encode_support(self, example: SupportExample) -> NamedTensors:
        box = example.box.upright()
        return {"vector": self.encoder.encode_support(replace(example, box=box)), "size": get_sorted_extents(box)}

    def fit(self, support_set: SupportSet[EncodedSupport]) -> FittedMetaDet3D:
        if self.detector.settings.fixed_classes:
            raise ValueError("this checkpoint is a VoteNet baseline with fixed classes, so it accepts no examples")
        vectors, sizes = (
            torch.stack(
                [torch.stack([shot.tensors[name] for shot in shots]).mean(0) for shots in support_set.positives]
            )
            for name in ("vector", "size")
        )
        return FittedMetaDet3D(vectors, sizes)

    def predict(self, frame: Frame, fitted: FittedMetaDet3D) -> list[Prediction]:
        seeds = self.encoder.encode(frame)
        # The detector works in the rotated frame in which the features were computed.
        xyz = seeds.xyz @ seeds.xyz.new_tensor(build_yaw_rotation(-seeds.yaw))
        boxes = self.detector.predict_boxes(xyz, seeds.features, fitted.vectors, fitted.sizes)
        return [Prediction(boxes.to_proposals(-seeds.yaw), None, self.detector.settings.max_iou)]

    def compute_fingerprint(self) -> str:
        return hash_module(self.encoder, _FEATURE_VERSION, self.encoder.settings)
