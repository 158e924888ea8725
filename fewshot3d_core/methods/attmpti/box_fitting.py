"""Box proposals from a segmentation: cluster each class's points, fit a box, and complete it to the examples' size."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Literal, NamedTuple

import numpy as np
from torch import Tensor

from fewshot3d_core.boxes import Box
from fewshot3d_core.geometry.clusters import cluster_by_distance
from fewshot3d_core.geometry.fitting import fit_box
from fewshot3d_core.methods.common.box_completion import VisibilityMap, complete_box
from fewshot3d_core.methods.common.class_presence import compute_probability_threshold, select_present_classes
from fewshot3d_core.methods.common.features import SupportFeatures
from fewshot3d_core.methods.prediction import Prediction, Proposal, Segmentation
from fewshot3d_core.methods.support import SupportSet
from fewshot3d_core.settings import Settings

_MIN_CLUSTER_POINTS = 6
_TRIM_FRACTION = 0.02
_MAX_CLUSTERS_PER_CLASS = 48


class FittedSettings(Settings):
    kind: Literal["fitted"] = "fitted"


class _Cluster(NamedTuple):
    indices: np.ndarray
    visible_box: Box


def stack_example_sizes(support_set: SupportSet[SupportFeatures]) -> list[np.ndarray]:
    """Return the sorted extents [S, 3] of each class's positive examples."""
    return [np.stack([shot.size.cpu().numpy() for shot in shots]) for shots in support_set.positives]


def build_prediction(
    xyz: Tensor, probabilities: Tensor, inverse_indices: Tensor, sizes: Sequence[np.ndarray]
) -> Prediction:
    """Return the proposals and the segmentation of points [M, 3] with `probabilities` [M, 1 + K], on any device."""
    probabilities = probabilities.float().cpu()
    maxima, columns = probabilities.T.max(0)
    segmentation = Segmentation.from_argmax(maxima.numpy(), columns.numpy(), inverse_indices.cpu().numpy())
    return Prediction(fit_proposals(xyz.contiguous().cpu().numpy(), probabilities, sizes), segmentation)


def fit_proposals(xyz: np.ndarray, probabilities: Tensor, sizes: Sequence[np.ndarray]) -> list[Proposal]:
    """Fit boxes to points [M, 3] with CPU `probabilities` [M, 1 + K], given each class's example `sizes` [S, 3]."""
    proposals: list[Proposal] = []
    visibility = VisibilityMap(xyz)
    for class_index in select_present_classes(probabilities).tolist():
        column = probabilities[:, class_index + 1]
        foreground = np.flatnonzero(column > compute_probability_threshold(column.max()))
        clusters = _cluster_foreground(xyz, foreground, sizes[class_index])
        proposals += _merge_clusters(class_index, xyz, column.numpy(), clusters, sizes[class_index], visibility)
    return proposals


def _cluster_foreground(xyz: np.ndarray, foreground: np.ndarray, sizes: np.ndarray) -> list[_Cluster]:
    """Cluster the points `xyz[foreground]` with a gap that grows with their range and with the examples' `sizes`."""
    point_spacing_m = 0.015 * np.linalg.norm(xyz[foreground[len(foreground) // 2]])
    diagonal_m = np.linalg.norm(np.median(sizes, axis=0))
    gap_m = float(np.clip(2.5 * point_spacing_m, 0.1 * diagonal_m, 0.3 * diagonal_m))
    labels = cluster_by_distance(xyz[foreground], gap_m)
    return [
        cluster
        for label in np.flatnonzero(np.bincount(labels) >= _MIN_CLUSTER_POINTS)
        for cluster in _split_cluster(xyz, foreground[labels == label], sizes.max())
    ]


def _split_cluster(xyz: np.ndarray, indices: np.ndarray, max_extent_m: float) -> Iterator[_Cluster]:
    """Recursively split a cluster at the minimum of its point density along its longer side.

    It is split if it exceeds 1.7 times `max_extent_m`, or 1.2 times where that minimum holds under 5% of its points.
    """
    box = fit_box(xyz[indices], _TRIM_FRACTION)
    axis = int(box.size[:2].argmax())
    positions = (xyz[indices] - box.center) @ box.rotation[:, axis] / box.size[axis]
    counts, edges = np.histogram(positions, 5, (-0.25, 0.25))
    split_bin = int(np.argmin((counts + 1) * [1.4, 1.15, 1, 1.15, 1.4]))
    has_gap = counts[split_bin] < 0.05 * len(indices)
    if box.size[axis] / max_extent_m < (1.2 if has_gap else 1.7) or len(indices) < 4 * _MIN_CLUSTER_POINTS:
        yield _Cluster(indices, box)
        return
    is_below = positions < edges[split_bin : split_bin + 2].mean()
    for subset in (indices[is_below], indices[~is_below]):
        if _MIN_CLUSTER_POINTS <= len(subset) < len(indices):
            yield from _split_cluster(xyz, subset, max_extent_m)


def _merge_clusters(
    class_index: int,
    xyz: np.ndarray,
    probabilities: np.ndarray,
    clusters: list[_Cluster],
    sizes: np.ndarray,
    visibility: VisibilityMap,
) -> Iterator[Proposal]:
    """Yield proposals by descending sum of `probabilities` [M]. Each absorbs the clusters in its completed box."""
    clusters = sorted(clusters, key=lambda cluster: -probabilities[cluster.indices].sum())[:_MAX_CLUSTERS_PER_CLASS]
    max_mass = 0.0
    while clusters:
        indices, visible_box = clusters.pop(0)
        completion = complete_box(visible_box, sizes, visibility)
        margin_m = 0.15 * float(completion.box.size.max())
        is_inside = [completion.box.contains(xyz[other.indices], margin_m).mean() > 0.5 for other in clusters]
        if any(is_inside):
            indices = np.concatenate([indices, *(other.indices for other in compress(clusters, is_inside))])
            clusters = [other for other, is_merged in zip(clusters, is_inside, strict=True) if not is_merged]
            completion = complete_box(fit_box(xyz[indices], _TRIM_FRACTION), sizes, visibility)
        probability, mass = min(float(probabilities[indices].mean()), 0.99), float(probabilities[indices].sum())
        max_mass = max(max_mass, mass)
        # The odds are reduced for a low point count, a low mass relative to the class's maximum, and a size mismatch.
        odds = probability / (1 - probability) / (1 + 30 / len(indices)) * mass / max_mass
        odds *= float(np.exp(1 - completion.missing - completion.excess))
        yield Proposal.from_box(class_index, odds / (1 + odds), completion.box, indices)
