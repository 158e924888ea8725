"""The features of examples and frames that the prototype-based methods pass between their components."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fewshot3d_core.boxes import Box
from fewshot3d_core.methods.support import EncodedSupport, NamedTensors


@dataclass(frozen=True, eq=False)
class SupportFeatures:
    """The features of one support example."""

    foreground: Tensor
    """[P, C] features of the object."""
    background: Tensor
    """[Q, C] features of the rest of its frame; Q may be 0."""
    size: Tensor
    """[3] from `get_sorted_extents`."""

    def to_tensors(self) -> NamedTensors:
        return dict(vars(self))


def decode_features(support: EncodedSupport) -> SupportFeatures:
    """Undo `SupportFeatures.to_tensors`."""
    return SupportFeatures(**support.tensors)


@dataclass(frozen=True, eq=False)
class PointFeatures:
    """A frame downsampled to M points with features."""

    xyz: Tensor
    """[M, 3]"""
    features: Tensor
    """[M, C]; or [F, C] on a coarser grid, in a subclass that interpolates them at the points."""
    inverse_indices: Tensor
    """[N] the point of each input pixel or point, or M for none."""


Segment = Callable[[PointFeatures], Tensor]
"""A fitted segmenter. It returns probabilities [M, 1 + K]; column 0 is the background."""


def get_sorted_extents(box: Box) -> Tensor:
    """Return an upright box's longer side, shorter side and height [3], in metres."""
    return torch.tensor([max(box.size[:2]), min(box.size[:2]), box.size[2]], dtype=torch.float32)
