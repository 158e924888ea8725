"""Loss reductions that several tasks use. None of them synchronizes with the device."""

from torch import Tensor
from torch.nn import functional

from fewshot3d_core.datasets.scene import UNLABELED


def compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `values` where the bool `mask` of the same shape is true, or 0 if it is nowhere true."""
    return values.where(mask, 0).sum() / mask.sum().clamp(min=1)


def compute_labeled_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the mean cross-entropy of `logits` [N, K] over the `labels` [N] that are not UNLABELED, or 0 if none."""
    total = functional.cross_entropy(logits, labels, ignore_index=UNLABELED, reduction="sum")
    return total / (labels != UNLABELED).sum().clamp(min=1)
