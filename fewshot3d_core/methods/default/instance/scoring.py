"""The taught examples as one table, and each proposal's best class with its probability."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fewshot3d_core.methods.default.instance.descriptors import Descriptors
from fewshot3d_core.methods.default.instance.examples import InstanceExample
from fewshot3d_core.methods.default.instance.matcher import Matcher
from fewshot3d_core.methods.support import SupportSet

_MEAN_WEIGHT, _MAX_LOGIT_GAP = 0.3, 3.0
"""A class's logit is mostly its best example's. The others confirm it, and one that is far worse counts as this gap."""
_NEGATIVE_SHARPNESS = 2.0
"""The log odds against a class for each unit by which a negative example's logit exceeds its best example's."""


class Matches(NamedTuple):
    """For N proposals."""

    class_indices: Tensor
    probabilities: Tensor
    size_m: Tensor
    """[N, 3] the size of the class's most similar examples, longest side first."""


@dataclass(frozen=True, eq=False)
class FittedInstances:
    """The E examples of K classes."""

    class_indices: Tensor
    """[K] in the whole support set."""
    descriptors: Descriptors
    log_sizes: Tensor
    """[E, 3]"""
    columns: Tensor
    """[E] k for a positive example of class k, K + k for a negative one, and 2 K for a negative of all classes."""

    @classmethod
    def from_examples(cls, examples: SupportSet[InstanceExample], class_indices: Sequence[int]) -> "FittedInstances":
        """`examples` holds the classes `class_indices` of the whole support set."""
        groups = [*examples.positives, *examples.negatives, examples.global_negatives]
        flat = [example for group in groups for example in group]
        descriptors = Descriptors(*map(torch.cat, zip(*(example.descriptors for example in flat), strict=True)))
        columns = torch.tensor([column for column, group in enumerate(groups) for _ in group])
        return cls(torch.tensor(class_indices), descriptors, torch.cat([one.size_m for one in flat]).log(), columns)

    def match_proposals(
        self, matcher: Matcher, queries: Descriptors, quality_logits: Tensor, offsets: tuple[float, float]
    ) -> Matches:
        """A class's probability depends on its own examples and the negatives alone."""
        logits, class_count = (
            matcher(queries, quality_logits, self.descriptors, offsets).T.contiguous(),
            len(self.class_indices),
        )
        maxima = logits.new_full((2 * class_count + 1, logits.shape[1]), -torch.inf)
        maxima.scatter_reduce_(0, self.columns[:, None].expand_as(logits), logits, "amax")
        gaps = maxima[self.columns] - logits
        gap_sums = torch.zeros_like(maxima).index_add_(0, self.columns, gaps.clamp_max(_MAX_LOGIT_GAP))[:class_count]
        best, negative = maxima[:class_count], maxima[class_count:-1].maximum(maxima[-1])
        class_logits = best - _MEAN_WEIGHT * gap_sums / self.columns.bincount()[:class_count, None]
        probabilities, classes = (
            1 / (1 + (-class_logits).exp() + (_NEGATIVE_SHARPNESS * (negative - best)).exp())
        ).max(0)

        weights = (-gaps).exp() * (self.columns[:, None] == classes)
        size_m = (weights.T @ self.log_sizes / weights.sum(0)[:, None]).exp()
        return Matches(self.class_indices[classes], probabilities, size_m)
