"""The background prototypes, and the metric in which support examples are compared with a frame."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewshot3d_core.backbones.dinov2 import WIDTH
from fewshot3d_core.methods.common.pointnet_layers import Linear
from fewshot3d_core.methods.common.prototypes import compute_multi_prototypes
from fewshot3d_core.methods.default.category.base_class_matcher import BaseClassMatcher, compute_shape_vectors
from fewshot3d_core.methods.default.category.descriptors import CategoryFeatures
from fewshot3d_core.runtime.matmul import get_compute_dtype, linear

_METRIC_WIDTH = 128
_ATTENTION_SHARPNESS = 20.0
_MAX_FEATURES = 1536


class Background(nn.Module):
    """A whitening transform, attMPTI's metric learner, a pool of base-class prototypes, and a patch codebook."""

    center: Tensor
    whitening: Tensor
    pool: Tensor
    """[P, C] whitened."""
    pool_labels: Tensor
    """[P] the base class of each pool prototype."""
    memory: Tensor
    """[Q, C] the whitened codebook, clustered without labels."""

    def __init__(self, prototypes: int, memories: int) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(WIDTH))
        self.register_buffer("whitening", torch.eye(WIDTH))
        self.register_buffer("pool", torch.zeros(prototypes, WIDTH))
        self.register_buffer("pool_labels", torch.zeros(prototypes, dtype=torch.long))
        self.register_buffer("memory", torch.zeros(memories, WIDTH))
        self.base_class_matcher = BaseClassMatcher()
        last = Linear(_METRIC_WIDTH, WIDTH, bias=False)
        nn.init.zeros_(last.weight)
        self.metric = nn.Sequential(Linear(WIDTH, _METRIC_WIDTH), nn.GELU(), last)

    def whiten(self, features: Tensor) -> Tensor:
        """Center `features` [F, C], reduce their within-class variance, and L2-normalize."""
        centered, dtype = functional.normalize(features, dim=1) - self.center, get_compute_dtype(self.center)
        return functional.normalize(linear(centered.to(dtype), self.whitening.T.to(dtype)).float(), dim=1)

    def compute_prototypes(
        self, examples: Sequence[CategoryFeatures], part: str, count: int, metric: float, recall: float = 0
    ) -> Tensor:
        """Return at most `count` embedded prototypes [P, C] of the examples' "foreground" or "background"."""
        features = torch.cat([self.pool[:0], *(getattr(example, part) for example in examples)])
        features = self.whiten(features[:: len(features) // _MAX_FEATURES + 1])
        prototypes = functional.normalize(compute_multi_prototypes(features, count), dim=1)
        return self.embed(self.rectify_prototypes(prototypes, recall) if recall else prototypes, metric)

    def get_pool_mask(self, excluded_labels: Tensor | None) -> Tensor:
        """Return the mask [P] of the pool prototypes whose label is not in `excluded_labels`."""
        return ~torch.isin(self.pool_labels, self.pool_labels[:0] if excluded_labels is None else excluded_labels)

    def match_base_classes(self, examples: Sequence[CategoryFeatures], excluded_labels: Tensor | None = None) -> Tensor:
        """Return logits [MAX_BASE_CLASSES] that the examples are of each base class, ignoring `excluded_labels`."""
        some, kept = examples[:: len(examples) // 9 + 1], self.get_pool_mask(excluded_labels)
        parts = torch.cat([one.foreground for one in some]), torch.cat([one.background for one in some])
        foreground, surrounding = ((self.whiten(part) @ self.pool.T)[:, kept] for part in parts)
        return self.base_class_matcher(foreground, surrounding, compute_shape_vectors(examples), self.pool_labels[kept])

    def rectify_prototypes(self, whitened: Tensor, strength: float) -> Tensor:
        """Add `strength` times the attention-weighted codebook mean to `whitened` [F, C], then L2-normalize."""
        attended = (_ATTENTION_SHARPNESS * linear(whitened, self.memory)).softmax(1) @ self.memory
        return functional.normalize(whitened + strength * attended, dim=1)

    def embed(self, whitened: Tensor, strength: float) -> Tensor:
        """Add `strength` times the learned residual to `whitened` [F, C], then L2-normalize.

        A strength of 1 overfits the base classes.
        """
        return functional.normalize(whitened + strength / WIDTH**0.5 * self.metric(whitened * WIDTH**0.5), dim=1)
