"""The instance branch's pipeline: propose every object, describe each, match it or reject it, and fit its box."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from pydantic import PositiveFloat

from fewshot3d_core.frame import Frame
from fewshot3d_core.geometry.views import View
from fewshot3d_core.methods.common.fingerprint import hash_module
from fewshot3d_core.methods.default.instance.assignment import (
    build_prediction,
    find_owned_points,
    rasterize_masks,
    suppress_overlaps,
)
from fewshot3d_core.methods.default.instance.clicks import select_clicked_object
from fewshot3d_core.methods.default.instance.examples import FEATURE_VERSION, decode_example, encode_example
from fewshot3d_core.methods.default.instance.networks import InstanceNetworks
from fewshot3d_core.methods.default.instance.runtime import EmbedPatches, InstanceRuntime
from fewshot3d_core.methods.default.instance.scoring import FittedInstances
from fewshot3d_core.methods.default.instance.views import render_instance_views
from fewshot3d_core.methods.prediction import Prediction, Proposal
from fewshot3d_core.methods.support import EncodedSupport, NamedTensors, SupportExample, SupportSet
from fewshot3d_core.runtime.threads import single_threaded
from fewshot3d_core.settings import Settings

_MIN_PROBABILITY = 0.005


class InstanceSettings(Settings):
    max_size_m: PositiveFloat = 0.4
    """The longest object that `match="auto"` gives to this branch, and that a click selects as a proposal."""
    logit_offsets: tuple[float, float] = (0.0, 0.0)
    """Calibrate the matcher, which is trained on simulation, to real frames: with color, and without."""


class InstanceBranch:
    """Finds the particular objects that were taught."""

    runtime: InstanceRuntime
    """Set by `warm_up`."""

    def __init__(self, settings: InstanceSettings, label_min_score: float) -> None:
        self.settings, self._label_min_score = settings, label_min_score
        self.networks = InstanceNetworks()

    def warm_up(self, embed_patches: EmbedPatches, patch_count: int) -> None:
        """Take a snapshot of the networks on their current device. A whole view is `patch_count` image patches."""
        self.runtime = InstanceRuntime(self.networks, embed_patches, patch_count)

    def compute_fingerprint(self) -> str:
        return hash_module(self.networks, FEATURE_VERSION)

    @single_threaded()
    def encode_support(self, example: SupportExample) -> NamedTensors:
        return encode_example(self.runtime, example)

    @single_threaded()
    def select_proposal(self, frame: Frame, clicks: np.ndarray) -> SupportExample | None:
        return select_clicked_object(self.runtime, frame, clicks, self.settings.max_size_m)

    def is_suitable(self, support_set: SupportSet[EncodedSupport], class_index: int) -> bool:
        """Whether `match="auto"` gives a class to this branch."""
        lengths_m = [
            max(float(support_set.cache(decode_example, support).size_m[0, 0]), support.box.size.max())
            for support in support_set.positives[class_index]
        ]
        # A partial view is too short more often than a mask that includes background is too long.
        return bool(np.percentile(lengths_m, 75) <= self.settings.max_size_m)

    def fit(self, support_set: SupportSet[EncodedSupport], class_indices: Sequence[int]) -> FittedInstances | None:
        """Fit the branch to the classes `class_indices` of `support_set`; return None if there is none."""
        if not class_indices:
            return None
        examples = support_set.select_classes(class_indices).decode(decode_example)
        return FittedInstances.from_examples(examples, class_indices)

    @single_threaded()
    def predict(self, frame: Frame, fitted: FittedInstances) -> Prediction:
        views = render_instance_views(frame)
        detections = [detection for view in views for detection in self._detect_in_view(frame, view, fitted)]
        return build_prediction(detections, frame.valid.size, self._label_min_score)

    def _detect_in_view(self, frame: Frame, view: View, fitted: FittedInstances) -> Iterator[Proposal]:
        """Yield detections whose `point_indices` are those of the frame's inputs."""
        runtime = self.runtime
        # Propose every object, without knowing the classes.
        masks, _, quality_logits, grid = runtime.propose_objects(view)
        if not len(quality_logits):
            return
        # Describe each by appearance, color, shape and size, and match it to its best class.
        descriptors, points, normals = runtime.describe_masks(view, grid, masks, quality_logits.sigmoid().sqrt())
        matches = fitted.match_proposals(
            runtime.heads.matcher, descriptors, quality_logits, self.settings.logit_offsets
        )
        # Of overlapping hypotheses, keep the best match.
        order = matches.probabilities.argsort(descending=True)[: int((matches.probabilities >= _MIN_PROBABILITY).sum())]
        if not len(kept := order[suppress_overlaps(masks.select_rows(order))]):
            return
        # Fit whole boxes under the taught sizes, and keep the inputs inside them.
        boxes = runtime.estimate_boxes(points[kept], normals[kept], matches.size_m[kept], view.camera)
        owners = torch.from_numpy(rasterize_masks(masks.select_rows(kept).to_images(), view.camera.shape))
        owned = find_owned_points(frame, owners.index_select(0, view.pixel_of_input).numpy(), boxes)
        center, size, rotation = (values.numpy() for values in boxes)
        classes, scores = matches.class_indices[kept].tolist(), matches.probabilities[kept].tolist()
        yield from map(Proposal, classes, scores, center, size, rotation, owned)
