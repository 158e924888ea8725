"""The base class of attMPTI's segmenter and its baselines: class probabilities from a classifier of support groups."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from fewshot3d_core.geometry.neighbors import find_nearest_neighbors
from fewshot3d_core.methods.attmpti.encoder import BlockPoints
from fewshot3d_core.methods.common.features import PointFeatures, Segment, SupportFeatures
from fewshot3d_core.methods.support import SupportSet

Classifier = Callable[[Tensor], Tensor]
"""Maps features [M, C] to logits [M, G], with one column for each group of support features."""

FALLBACK_BACKGROUND_FRACTION = 0.75
"""If no example has background features, this fraction of a frame's features, the farthest from the examples', do."""


class BlockSegmenter(nn.Module):
    def fit_classifier(self, groups: Sequence[Tensor]) -> Classifier:
        """Return a classifier of G groups of support features, each [P, C]. P may be 0."""
        raise NotImplementedError

    def fit(self, support_set: SupportSet[SupportFeatures]) -> Segment:
        """Return a function that classifies each block of a frame separately, into probabilities [M, 1 + K]."""
        groups, negative_columns = group_foreground_features(support_set)
        class_count = len(support_set.positives)
        background = torch.cat([shot.background for shots in support_set.positives for shot in shots])
        fitted_classifier = self.fit_classifier([background, *groups]) if len(background) else None

        def segment(points: PointFeatures) -> Tensor:
            classifier = fitted_classifier or self.fit_classifier(
                [_select_farthest_features(points.features, torch.cat(groups[:class_count])), *groups]
            )
            blocks = points.features.split(points.block_sizes) if isinstance(points, BlockPoints) else [points.features]
            return compute_probabilities(torch.cat([classifier(block) for block in blocks]), negative_columns)

        return segment


def group_foreground_features(support_set: SupportSet[SupportFeatures]) -> tuple[list[Tensor], list[slice]]:
    """Return the features [P, C] of the K classes and of each negative group, and the classes that each negates."""
    negatives = [(slice(index, index + 1), shots) for index, shots in enumerate(support_set.negatives)]
    negatives = [
        (columns, shots) for columns, shots in [*negatives, (slice(None), support_set.global_negatives)] if shots
    ]
    groups = [*support_set.positives, *(shots for _, shots in negatives)]
    return [torch.cat([shot.foreground for shot in shots]) for shots in groups], [columns for columns, _ in negatives]


def compute_probabilities(logits: Tensor, negative_columns: Sequence[slice]) -> Tensor:
    """Convert logits [M, 1 + K + G] of the background, the classes and G negative groups to probabilities [M, 1 + K].

    Where a negative group's logit reaches that of a class that it negates, the class's probability goes to column 0.
    """
    class_logits, negative_logits = logits.tensor_split([logits.shape[1] - len(negative_columns)], 1)
    probabilities = class_logits.softmax(1)[:, 1:]
    for columns, negative_logit in zip(negative_columns, negative_logits.T, strict=True):
        probabilities[:, columns] *= class_logits[:, 1:][:, columns] > negative_logit[:, None]
    return torch.cat([(1 - probabilities.sum(1, keepdim=True)).clamp(min=0), probabilities], 1)


def _select_farthest_features(features: Tensor, foreground: Tensor) -> Tensor:
    """Return the FALLBACK_BACKGROUND_FRACTION of `features` [M, C] that is farthest from `foreground` [P, C]."""
    distances = find_nearest_neighbors(features[None], foreground[None], 1)[0].flatten()
    return features[distances.topk(int(FALLBACK_BACKGROUND_FRACTION * len(features))).indices]
