"""The category branch's pipeline: image features, few-shot segmentation, then voting and box regression."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from torch import Tensor, nn

from fewshot3d_core.backbones import dinov2
from fewshot3d_core.frame import Frame
from fewshot3d_core.geometry.frame_tensors import FrameTensors
from fewshot3d_core.geometry.views import render_views
from fewshot3d_core.methods.common.features import Segment
from fewshot3d_core.methods.common.fingerprint import hash_module
from fewshot3d_core.methods.default.category.descriptors import CategoryFeatures
from fewshot3d_core.methods.default.category.detector import Candidates, ScaledSettings
from fewshot3d_core.methods.default.category.detector_input import SizePrior
from fewshot3d_core.methods.default.category.encoder import LiftedSettings
from fewshot3d_core.methods.default.category.lifted_points import LiftedPoints
from fewshot3d_core.methods.default.category.segmenter import RidgeSettings
from fewshot3d_core.methods.prediction import Prediction, Segmentation
from fewshot3d_core.methods.support import (
    EncodedSupport,
    NamedTensors,
    SupportExample,
    SupportSet,
    add_prefix,
    get_group,
)
from fewshot3d_core.runtime.cuda_graphs import CudaGraphCache
from fewshot3d_core.runtime.threads import single_threaded
from fewshot3d_core.settings import Settings

_TENSOR_GROUP = "category"
_FEATURE_VERSION = 2
"""Increment it when a code change alters the output of `encode_support`."""
_MULTITHREADED_MIN_POINTS = 1_000_000
"""From this point count, rendering the views is faster on all threads than on one."""


class CategorySettings(Settings):
    encoder: LiftedSettings
    segmenter: RidgeSettings = RidgeSettings()
    detector: ScaledSettings = ScaledSettings()


class CategoryOutput(NamedTuple):
    """The networks' output for M points. It holds only tensors, so that a CUDA graph can return it."""

    max_probabilities: Tensor
    """[M]"""
    max_columns: Tensor
    """[M]; 0 is the background."""
    inverse_indices: Tensor
    """[N], followed by the entries of any padding."""
    candidates: Candidates | None


@dataclass(frozen=True, eq=False)
class FittedCategory:
    class_indices: Sequence[int]
    """The branch's K classes, as indices into the whole support set."""
    segment: Segment
    size_priors: SizePrior
    graphs: CudaGraphCache[FrameTensors, CategoryOutput] | None
    """None on a CPU."""


class CategoryBranch:
    """Finds objects of the same kind as the examples."""

    def __init__(self, settings: CategorySettings) -> None:
        self.encoder = settings.encoder.build()
        self.segmenter = settings.segmenter.build()
        self.detector = settings.detector.build()

    def get_modules(self) -> dict[str, nn.Module]:
        return {"encoder": self.encoder, "segmenter": self.segmenter, "detector": self.detector}

    def compute_fingerprint(self) -> str:
        return hash_module(self.encoder, _FEATURE_VERSION, self.encoder.settings, dinov2.REVISION, self.encoder.backend)

    def encode_support(self, example: SupportExample) -> NamedTensors:
        features = self.encoder.encode_support(replace(example, box=example.box.upright()))
        return add_prefix(_TENSOR_GROUP, vars(features))

    def fit(self, support_set: SupportSet[EncodedSupport], class_indices: Sequence[int]) -> FittedCategory | None:
        """Fit the branch to the classes `class_indices` of `support_set`; return None if there is none."""
        if not class_indices:
            return None
        features = support_set.select_classes(class_indices).decode(decode_category_features)
        priors = SizePrior.from_examples(features.positives, features.colored)
        graphs = (
            CudaGraphCache[FrameTensors, CategoryOutput](priors.log_size.device) if priors.log_size.is_cuda else None
        )
        return FittedCategory(class_indices, self.segmenter.fit(features), priors, graphs)

    def predict(self, frame: Frame, fitted: FittedCategory) -> Prediction:
        tensors, run = FrameTensors.from_frame(frame), partial(self.run_networks, fitted)
        output = run(tensors) if fitted.graphs is None else fitted.graphs(run, tensors.padded())
        segmentation = Segmentation.from_argmax(
            output.max_probabilities.cpu().numpy(),
            output.max_columns.cpu().numpy(),
            output.inverse_indices[: frame.valid.size].cpu().numpy(),
        )
        proposals = [] if output.candidates is None else output.candidates.to_proposals()
        return Prediction(proposals, segmentation, self.detector.settings.max_iou).remap_classes(fitted.class_indices)

    def run_networks(self, fitted: FittedCategory, tensors: FrameTensors) -> CategoryOutput:
        """Run all device work for one frame. With fixed shapes it never synchronizes with the host."""
        with single_threaded() if len(tensors.measured) < _MULTITHREADED_MIN_POINTS else nullcontext():
            views = render_views(tensors.to(fitted.size_priors.log_size.device))
            points = LiftedPoints.from_views(views)
        with single_threaded():
            # Lift image features onto the points, and predict object boundaries.
            points = self.encoder.apply_networks(self.encoder.add_image_features(points, views))
            # Compare them with the examples' prototypes, and propagate the labels within objects.
            probabilities = fitted.segment(points)
            # Vote for object centers and regress their boxes, which also refines the labels.
            candidates, probabilities = self.detector.detect(points, probabilities, fitted.size_priors)
            maxima, columns = probabilities.float().T.max(0)
        return CategoryOutput(maxima, columns, points.inverse_indices, candidates)


def decode_category_features(support: EncodedSupport) -> CategoryFeatures:
    """Rebuild the features from the named tensors of `CategoryBranch.encode_support`."""
    return CategoryFeatures(**get_group(_TENSOR_GROUP, support.tensors))
