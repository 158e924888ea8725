"""The segmenter: prototype similarities for each patch, a learned calibration, and label propagation."""

from typing import Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from fewshot3d_core.methods.common.class_presence import MAX_CLASSES_PER_FRAME
from fewshot3d_core.methods.common.features import PointFeatures, Segment
from fewshot3d_core.methods.default.category.background import Background
from fewshot3d_core.methods.default.category.descriptors import CategoryFeatures, ClassDescriptors
from fewshot3d_core.methods.default.category.label_propagation import (
    LOGIT_UNIT,
    PATCH_CHANNELS,
    LabelPropagation,
    PointwiseLinear,
)
from fewshot3d_core.methods.default.category.lifted_points import LiftedPoints
from fewshot3d_core.methods.default.category.prototype_matcher import FEATURE_COUNT, PrototypeMatcher
from fewshot3d_core.methods.support import SupportSet
from fewshot3d_core.runtime.fixed_shapes import select_indices
from fewshot3d_core.runtime.threads import single_threaded
from fewshot3d_core.settings import Settings

_MAX_LOGIT, _MIN_PEAK_LOGIT, _MASKED_LOGIT = 8.0, -2.5, -30.0
"""The bound on patch logits, the peak that a present class exceeds, and the value of masked entries."""
_MIN_CLASS_COUNT = 5


class RidgeSettings(Settings):
    kind: Literal["ridge"] = "ridge"
    pool: int = Field(default=512, ge=1, description="Background prototype count")
    memories: int = Field(default=1024, ge=1, description="Codebook size for prototype rectification")
    recall: float = Field(default=0.7, ge=0, description="Rectification strength for one example")
    metric: float = Field(default=0.3, ge=0, description="Strength of the learned metric")
    width: int = Field(default=32, ge=2, description="Channels of the calibration and propagation networks")
    spread: bool = Field(default=True, description="Whether labels spread within objects, or are only interpolated")

    def build(self) -> "RidgeSegmenter":
        return RidgeSegmenter(self)


class RidgeSegmenter(nn.Module):
    """Holds one head for frames with color and one for depth-only frames, whose features are less discriminative."""

    def __init__(self, settings: RidgeSettings) -> None:
        super().__init__()
        self.colored, self.plain = RidgeHead(settings), RidgeHead(settings)

    def get_head(self, colored: bool) -> "RidgeHead":
        return self.colored if colored else self.plain

    @single_threaded()
    def fit(self, support_set: SupportSet[CategoryFeatures]) -> Segment:
        head = self.get_head(support_set.colored)
        settings, background = head.settings, head.background
        matcher = PrototypeMatcher(support_set, background, settings.metric, settings.recall)
        descriptors = ClassDescriptors.from_examples(support_set.positives)
        return lambda points: head(points, matcher, descriptors).probabilities


class Logits(NamedTuple):
    patches: Tensor
    """[F, K]"""
    rows: Tensor
    """[1 + B] 0 for the background, then 1 + the index of each selected class."""
    selected: Tensor
    """[1 + B, M] the point logits of `rows`."""

    @property
    def points(self) -> Tensor:
        """[1 + K, M]; row 0 is the background."""
        return self._expand_classes(self.selected, _MASKED_LOGIT)

    @property
    def probabilities(self) -> Tensor:
        """[M, 1 + K]"""
        return self._expand_classes(self.selected.softmax(0), 0).T

    def _expand_classes(self, values: Tensor, others: float) -> Tensor:
        return values.new_full((1 + self.patches.shape[1], values.shape[1]), others).index_copy_(0, self.rows, values)


class RidgeHead(nn.Module):
    def __init__(self, settings: RidgeSettings) -> None:
        super().__init__()
        self.settings = settings
        self.background = Background(settings.pool, settings.memories)
        width = settings.width
        self.calibration_mlp = nn.Sequential(
            PointwiseLinear(FEATURE_COUNT, width),
            nn.SiLU(),
            PointwiseLinear(width, width),
            nn.SiLU(),
            PointwiseLinear(width, PATCH_CHANNELS),
        )
        self.propagation = LabelPropagation(width)

    def forward(self, points: PointFeatures, matcher: PrototypeMatcher, descriptors: ClassDescriptors) -> Logits:
        assert isinstance(points, LiftedPoints), "the ridge segmenter needs the lifted encoder"
        with torch.no_grad():
            match_features, negative_score = matcher(points.features)
        outputs = self.calibration_mlp(4 * match_features - 1)
        logits = outputs[0] + 12 * match_features[1] - 5
        bounded = logits.clamp(-_MAX_LOGIT, _MAX_LOGIT)
        if matcher.has_negatives:
            bounded = bounded - negative_score * (bounded + _MAX_LOGIT)

        classes, present = _select_classes(bounded)
        if not len(classes):
            fine = logits.new_zeros(0, len(points.xyz))
        elif self.settings.spread:
            patch_logits = torch.cat([bounded[None] / LOGIT_UNIT, outputs[1:].tanh()]).index_select(1, classes)
            fine = self.propagation(
                points, patch_logits, ClassDescriptors(*(values[classes] for values in descriptors)), present
            )
        else:
            fine = points.lift(bounded[classes].T)
        if matcher.has_negatives and len(classes):  # an object that mostly matches a negative is rejected whole
            fine = fine - 2 * _MAX_LOGIT * (
                4 * points.compute_region_mean(points.lift(negative_score[classes].T)) - 1.5
            ).clamp(0, 1)
        fine = fine.where(points.valid & present[:, None], _MASKED_LOGIT)
        return Logits(logits.T, functional.pad(classes + 1, (1, 0)), functional.pad(fine, (0, 0, 1, 0)))


def _select_classes(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Select classes by `logits` [K, F], and return their indices and a mask of those present.

    These are the argmax of any patch, and the runners-up to reach _MIN_CLASS_COUNT. So time depends
    on the view, not on the bank.
    """
    margins, peaks = (logits - logits.amax(0).relu()).amax(1), logits.amax(1)
    classes = (margins + 0.01 * peaks).topk(min(len(logits), MAX_CLASSES_PER_FRAME)).indices
    early = torch.arange(len(classes), device=logits.device) < _MIN_CLASS_COUNT
    present = ((margins >= 0)[classes] | early) & (peaks > _MIN_PEAK_LOGIT)[classes]
    selected = select_indices(present)
    return classes[selected], present[selected]
