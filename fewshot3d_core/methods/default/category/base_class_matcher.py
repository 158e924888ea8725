"""Tests whether a taught class equals a base class of the background pool.

The pool holds sofas. They must be removed when a user teaches a sofa, and kept when a user teaches a cushion.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fewshot3d_core.methods.default.category.descriptors import CategoryFeatures
from fewshot3d_core.methods.default.category.lifted_points import SHAPE_CHANNELS

MAX_BASE_CLASSES = 64
"""The maximum number of base classes in the pool."""
SHAPE_VECTOR_CHANNELS = 6 + SHAPE_CHANNELS
_FEATURE_COUNT = 11
_SHARPNESS = 20.0


def compute_shape_vectors(examples: Sequence[CategoryFeatures]) -> Tensor:
    """Concatenate the size, heights, region shapes and normal z of S examples into [S, SHAPE_VECTOR_CHANNELS]."""
    return torch.stack(
        [torch.cat([(one.size + 0.1).log(), one.height_range, one.region_shapes, one.normal_z]) for one in examples]
    )


class BaseClassMatcher(nn.Module):
    shape_statistics: Tensor
    """[2, MAX_BASE_CLASSES, SHAPE_VECTOR_CHANNELS] mean and deviation; 0 for a background class."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("shape_statistics", torch.zeros(2, MAX_BASE_CLASSES, SHAPE_VECTOR_CHANNELS))
        self.classifier = nn.Linear(_FEATURE_COUNT, 1)

    @property
    def is_object_class(self) -> Tensor:
        """The mask [MAX_BASE_CLASSES] of the base classes that have shape statistics."""
        return self.shape_statistics[1, :, 0] > 0

    def forward(self, foreground: Tensor, surrounding: Tensor, shape_vectors: Tensor, base_classes: Tensor) -> Tensor:
        """Return logits [MAX_BASE_CLASSES] that the taught class is each base class.

        `foreground` [N, P] and `surrounding` [Q, P] are the cosines of the examples' prototypes to the pool, whose
        labels are `base_classes` [P]. `shape_vectors` is from `compute_shape_vectors`.
        """
        members = (base_classes[:, None] == torch.arange(MAX_BASE_CLASSES, device=base_classes.device)).to(
            foreground.dtype
        )
        fractions = [
            (_SHARPNESS * some).softmax(1).sum(0) @ members / max(len(some), 1) for some in (foreground, surrounding)
        ]
        nearest = ((_SHARPNESS * foreground).exp() @ members + 1).log().mean(0) / _SHARPNESS
        covered = foreground.mean(0) @ members / members.sum(0).clamp(min=1)
        gaps = (
            ((shape_vectors.mean(0) - self.shape_statistics[0]) / self.shape_statistics[1].clamp(min=0.1))
            .abs()
            .clamp(max=4)
        )
        inverse_shots = 1 / len(shape_vectors)
        features = [(fractions[0] + 0.02).log(), fractions[0], fractions[1].sqrt(), 10 * nearest - 4, 10 * covered - 2]
        features += [
            gaps[:, :3].mean(1),
            gaps[:, 3:5].mean(1),
            gaps[:, 5:].mean(1),
            inverse_shots * gaps.mean(1),
            inverse_shots * fractions[0],
        ]
        return self.classifier(torch.stack([*features, torch.full_like(nearest, inverse_shots)], 1))[:, 0]
