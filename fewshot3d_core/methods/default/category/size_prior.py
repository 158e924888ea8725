"""The statistics of the support examples' boxes, on which the detector is conditioned."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fewshot3d_core.methods.default.category.descriptors import CategoryFeatures

PRIOR_CHANNELS = 13
"""The total width of the fields of `SizePrior`."""


class SizePrior(NamedTuple):
    """One row for each of K classes. Deviations and ratios are scaled for a network's input."""

    log_size: Tensor
    """[K, 3] the mean logarithm of the sorted extents in metres."""
    log_size_std: Tensor
    """[K, 3]"""
    occlusion: Tensor
    """[K, 3] the mean log ratio of the full extents to the visible ones."""
    bottom_z_std: Tensor
    """[K, 1]"""
    inverse_shot_count: Tensor
    """[K, 1]"""
    colored: Tensor
    """[K, 1] 1 if the query frames have color, else 0."""
    bottom_z: Tensor
    """[K, 1] the mean `CategoryFeatures.bottom_z`."""

    @classmethod
    def from_examples(cls, classes: Sequence[Sequence[CategoryFeatures]], colored: bool) -> "SizePrior":
        return cls.concatenate([_compute_class_prior(examples, colored) for examples in classes])

    @classmethod
    def concatenate(cls, priors: Sequence["SizePrior"]) -> "SizePrior":
        return cls(*map(torch.cat, zip(*priors, strict=True)))

    def select_rows(self, indices: Tensor) -> "SizePrior":
        return SizePrior(*(values[indices] for values in self))


def _compute_class_prior(examples: Sequence[CategoryFeatures], colored: bool) -> SizePrior:
    log_sizes = torch.stack([example.size for example in examples]).clamp(min=0.005).log()
    visible_sizes = torch.stack([example.visible_size for example in examples])
    bottoms = torch.stack([example.bottom_z for example in examples])
    return SizePrior(
        log_size=log_sizes.mean(0, keepdim=True),
        log_size_std=3 * log_sizes.std(0, correction=0, keepdim=True),
        occlusion=2 * (log_sizes - visible_sizes.log()).clamp(-0.3, 1.5).mean(0, keepdim=True),
        bottom_z_std=3 * bottoms.std(0, correction=0, keepdim=True),
        inverse_shot_count=log_sizes.new_full((1, 1), 1 / len(examples)),
        colored=log_sizes.new_full((1, 1), colored),
        bottom_z=bottoms.mean(0, keepdim=True),
    )
