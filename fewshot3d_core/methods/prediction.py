"""The output of a method, in host memory, before thresholding and non-maximum suppression."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fewshot3d_core.boxes import Box

BACKGROUND = -1
"""The class index of a point that has no class."""


@dataclass(frozen=True, eq=False)
class Proposal:
    """A candidate detection. Most are discarded, so its `Box` is built and validated only on demand."""

    class_index: int
    score: float
    center: np.ndarray
    size: np.ndarray
    rotation: np.ndarray
    """[3, 3]; the box may be tilted."""
    point_indices: np.ndarray | None = None
    """Its points among the M of the `Segmentation`; None in a prediction without one."""

    @classmethod
    def from_box(cls, class_index: int, score: float, box: Box, point_indices: np.ndarray | None = None) -> "Proposal":
        return cls(class_index, score, box.center, box.size, box.rotation, point_indices)

    @cached_property
    def box(self) -> Box:
        return Box(self.center, self.size, rotation=self.rotation)


@dataclass(frozen=True, eq=False)
class Segmentation:
    """The classes of M points, sampled at any resolution from the frame's N input pixels or points."""

    class_indices: np.ndarray
    """[M] signed integers: indices into the support set, or BACKGROUND."""
    confidence: np.ndarray
    """[M] float32 probability of that class; 0 for BACKGROUND."""
    inverse_indices: np.ndarray | None = None
    """[N] int32 or int64: the point of each input, or M for none. None if the points are the inputs themselves."""
    min_confidence: float = 0.0
    """A point with less confidence gets no label, and still belongs to its detection if that is reported."""

    @classmethod
    def from_argmax(cls, maxima: np.ndarray, columns: np.ndarray, inverse_indices: np.ndarray) -> "Segmentation":
        """From the `maxima` [M] of probabilities [M, 1 + K], and their `columns` [M]. Column 0 is the background."""
        return cls(columns - 1, maxima * (columns > 0), inverse_indices)


@dataclass(frozen=True, eq=False)
class Prediction:
    """The output of one branch for one frame."""

    proposals: list[Proposal]
    segmentation: Segmentation | None
    """If None, postprocessing labels the inputs that lie in the proposals' boxes."""
    max_iou: float | None = None
    """The threshold of non-maximum suppression within each class, for upright boxes; None keeps all proposals."""

    def remap_classes(self, class_indices: Sequence[int]) -> "Prediction":
        """Undo the renumbering of `SupportSet.select_classes(class_indices)`."""
        proposals = [replace(proposal, class_index=class_indices[proposal.class_index]) for proposal in self.proposals]
        segmentation = self.segmentation
        if segmentation is not None:
            lookup = np.array([*class_indices, BACKGROUND])
            segmentation = replace(segmentation, class_indices=lookup[segmentation.class_indices])
        return Prediction(proposals, segmentation, self.max_iou)
