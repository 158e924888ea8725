"""Class-agnostic similarity features between image patches and the taught classes' prototypes."""

import math
from collections.abc import Iterable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from fewshot3d_core.methods.default.category.background import Background
from fewshot3d_core.methods.default.category.descriptors import CategoryFeatures
from fewshot3d_core.methods.support import SupportSet
from fewshot3d_core.runtime.matmul import get_compute_dtype, linear

FEATURE_COUNT = 16
_CLASS_PROTOTYPES = 48
_ALL_CLASS_PROTOTYPES = 1024
"""Large banks get fewer prototypes a class, so that a frame's time hardly grows with them."""
_SURROUNDING_PROTOTYPES = 256
RIDGE = 0.5
_SAME_CLASS_TARGET = 0.6
POOL_MAX_COSINE, SURROUNDING_MAX_COSINE, _SAME_IMAGE_MARGIN = 0.3, 0.45, 0.2
"""Background prototypes with a higher cosine to a class mean are dropped: they may be unmarked instances."""


class PrototypeMatcher:
    """Multi-prototypes for each class and for the background, and a kernel ridge regression over them."""

    def __init__(
        self,
        support_set: SupportSet[CategoryFeatures],
        background: Background,
        metric: float,
        recall: float,
        excluded_labels: Tensor | None = None,
    ) -> None:
        """`metric` and `recall` are the strengths of the learned metric and of prototype rectification.

        Training removes the base classes `excluded_labels` from the pool.
        """
        self._background, self._metric = background, metric
        pool = background.embed(background.pool, metric)
        count = len(support_set.positives)
        budget = min(max(_ALL_CLASS_PROTOTYPES // count, 8), _CLASS_PROTOTYPES)
        taught, summary = (
            [*map(tuple, support_set.positives)],
            partial(support_set.cache, background.compute_prototypes),
        )
        classes = [
            summary(examples, "foreground", budget, metric, recall / _count_scene_examples(examples))
            for examples in taught
        ]
        self._means = functional.normalize(torch.stack([prototypes.mean(0) for prototypes in classes]), dim=1)
        self._shots = pool.new_tensor([math.log(min(len(examples), 8)) for examples in support_set.positives])

        surrounding, is_ambiguous = self._compute_surroundings(support_set)
        kept = background.get_pool_mask(excluded_labels)
        # Where the pool holds a taught class, its prototypes count a little for that class instead of against it.
        is_object_class = background.base_class_matcher.is_object_class[background.pool_labels]
        same = torch.stack(
            [support_set.cache(background.match_base_classes, examples, excluded_labels) for examples in taught], 1
        ).sigmoid()
        probabilities = same[background.pool_labels].where(is_object_class[:, None], 1) * (
            pool @ self._means.T > POOL_MAX_COSINE
        )
        self._known = _compute_max(probabilities[kept & is_object_class]) / 2
        is_other_class = kept & (probabilities.amax(1) < 0.45)
        is_same_class = kept & is_object_class & ~is_other_class
        others = torch.cat([pool[is_other_class], surrounding[~is_ambiguous]])
        keys = torch.cat([*classes, pool[is_same_class], others])
        targets = torch.block_diag(*(keys.new_ones(len(prototypes), 1) for prototypes in classes))
        expected = torch.cat(
            [
                targets,
                _SAME_CLASS_TARGET * probabilities[is_same_class],
                _SAME_CLASS_TARGET * probabilities[is_other_class],
            ]
        )
        self._weights = solve_ridge(keys, functional.pad(expected, (0, 0, 0, len(keys) - len(expected))))
        # The fitted values at a class's own prototypes measure its separability.
        fitted = targets - RIDGE * self._weights[: len(targets)]
        self._fit = (fitted * targets).sum(0) / targets.sum(0)

        # Negative examples take no part in the regression: what is not a mug may well be another class.
        negatives = [summary(tuple(examples), "foreground", 4 * budget, metric) for examples in support_set.negatives]
        global_negatives = summary(tuple(support_set.global_negatives), "foreground", _SURROUNDING_PROTOTYPES, metric)
        parts = [*classes, keys[len(targets) :], surrounding[is_ambiguous], *negatives, global_negatives]
        self._keys, sizes = torch.cat(parts).to(get_compute_dtype(keys)), [len(part) for part in parts]
        self._others = slice(len(keys) - len(others), len(keys))
        self._around = slice(len(keys) - int((~is_ambiguous).sum()), len(keys) + int(is_ambiguous.sum()))
        spans = torch.arange(len(self._keys), device=pool.device).split(sizes)
        self._own = _pad_indices(spans[:count])
        negative_classes = [k for k in range(count) if len(negatives[k]) or len(global_negatives)]
        self._negative_rows = _pad_indices([torch.cat([spans[count + 2 + k], spans[-1]]) for k in negative_classes])
        self._negative_classes = spans[0].new_tensor(negative_classes)
        self._class_features = torch.stack([self._fit, self._shots / 2, self._known])[..., None]

    @property
    def has_negatives(self) -> bool:
        """Whether there are negative examples."""
        return len(self._negative_classes) > 0

    def __call__(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return similarity features [FEATURE_COUNT, K, F] and negative-example scores [K, F] for `features` [F, C]."""
        exact = self._background.embed(self._background.whiten(features), self._metric)
        patches = exact.to(self._keys.dtype)
        cosines = linear(self._keys, patches).float()
        nearest, mean = _compute_group_max(cosines, self._own), linear(self._means, exact)
        other, surrounding = (_compute_max(cosines[span]) for span in (self._others, self._around))
        negative_score = torch.zeros_like(nearest)
        if self.has_negatives:
            margin = _compute_group_max(cosines, self._negative_rows) - nearest[self._negative_classes].clamp(min=0.35)
            negative_score.index_copy_(0, self._negative_classes, torch.sigmoid(margin / 0.02))
        ridge = self._weights.T @ kernel(cosines[: len(self._weights)])

        # Patches of one object resemble each other far more than they do another view, so they pool their scores.
        self_similarity = linear(patches, patches).float()
        close, wide = (ridge @ (self_similarity * sharpness).softmax(1).T for sharpness in (12, 5))
        top = close.topk(min(4, len(self_similarity)))
        match_features = [
            ridge,
            close,
            wide,
            nearest,
            mean,
            other,
            surrounding,
            _compute_max_of_others(close),
            _compute_max_of_others(nearest),
        ]
        match_features += [
            top.values.mean(1, True),
            self_similarity[top.indices].mean(1),
            nearest.amax(1, True),
            ridge.mean(1, True),
        ]
        return torch.stack(torch.broadcast_tensors(*match_features, *self._class_features)), negative_score

    def _compute_surroundings(self, support_set: SupportSet[CategoryFeatures]) -> tuple[Tensor, Tensor]:
        """Return the prototypes [P, C] of the examples' surroundings, and a mask [P] of those near a class mean."""
        budget = max(_SURROUNDING_PROTOTYPES // len(support_set.positives), 2)
        summary = partial(support_set.cache, self._background.compute_prototypes)
        parts = [summary(tuple(examples), "background", budget, self._metric) for examples in support_set.positives]
        # Patches of one image are correlated, so a class with few examples needs a higher threshold.
        margins = [
            part.new_full((len(part), 1), _SAME_IMAGE_MARGIN / len(examples))
            for part, examples in zip(parts, support_set.positives, strict=True)
        ]
        surrounding = torch.cat(parts)
        return surrounding, (surrounding @ self._means.T - torch.block_diag(*margins)).amax(1) > SURROUNDING_MAX_COSINE


def _count_scene_examples(examples: Iterable[CategoryFeatures]) -> int:
    """Count the examples that have surroundings, which object clouds lack; at least 1."""
    return max(sum(len(example.background) > 0 for example in examples), 1)


def kernel(cosines: Tensor) -> Tensor:
    """Return exp(cosines - 1), computed with the faster exp2."""
    return (cosines - 1).mul_(1 / math.log(2)).exp2_()


def solve_ridge(keys: Tensor, targets: Tensor) -> Tensor:
    """Solve the kernel ridge regression from unit `keys` [P, C] to `targets` [P, K] for its weights [P, K]."""
    system = kernel(linear(keys, keys)) + RIDGE * torch.eye(len(keys), device=keys.device)
    return torch.cholesky_solve(targets, torch.linalg.cholesky(system))


def _compute_max(cosines: Tensor) -> Tensor:
    """Return the column maxima [F] of `cosines` [P, F], or zeros if P is 0."""
    return cosines.amax(0) if len(cosines) else cosines.new_zeros(cosines.shape[1])


def _compute_group_max(cosines: Tensor, rows: Tensor) -> Tensor:
    """Return the maxima [K, F] of `cosines` [P, F] over each of the K index sets `rows`."""
    return cosines.index_select(0, rows.flatten()).unflatten(0, rows.shape).amax(1)


def _compute_max_of_others(scores: Tensor) -> Tensor:
    """For each of `scores` [K, F], return the maximum of the other classes' scores and 0."""
    first = scores.amax(0)
    is_first = scores == first
    second = scores.masked_fill(is_first, 0).amax(0).where(is_first.sum(0) == 1, first)
    return second.where(is_first, first).relu_()


def _pad_indices(rows: Iterable[Tensor]) -> Tensor:
    """Stack index vectors, padding short ones by repetition, which does not change a maximum."""
    rows = list(rows)
    width = max(map(len, rows), default=0)
    return torch.stack([row[torch.arange(width) % len(row)] for row in rows]) if rows else torch.zeros(0)
