"""Meta-Det3D's second phase for the category branch: fine-tunes the metric on a user's classes."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from fewshot3d_core.methods.default.category.branch import decode_category_features
from fewshot3d_core.methods.default.category.descriptors import CategoryFeatures
from fewshot3d_core.methods.default.category.prototype_matcher import (
    POOL_MAX_COSINE,
    SURROUNDING_MAX_COSINE,
    kernel,
    solve_ridge,
)
from fewshot3d_core.methods.default.category.segmenter import RidgeHead
from fewshot3d_core.methods.support import SupportSet
from fewshot3d_core.model import FewShot3D
from fewshot3d_core.training.default.branches import get_category_branch

_LEARNING_RATE, _HELD_OUT_FRACTION = 3e-4, 0.25
_MAX_PROTOTYPES = 900
"""In a step."""
_DRIFT_PENALTY = 6.0
"""The loss weight on changes to the codebook's embeddings, on which classes taught later depend."""


def finetune_model(model: FewShot3D, steps: int, advance: Callable[[str], None]) -> None:
    """Train the color head and the depth-only head on the model's bank, in place, for `steps` steps each."""
    for colored in (True, False):
        head = get_category_branch(model.network).segmenter.get_head(colored)
        finetune_metric(
            head, model.get_support_set(colored, "category").decode(decode_category_features), steps, advance
        )


def finetune_metric(
    head: RidgeHead, support_set: SupportSet[CategoryFeatures], steps: int, advance: Callable[[str], None]
) -> None:
    """Train through the segmenter's regression, which must recognise held-out examples from the others."""
    background, strength = head.background, head.settings.metric
    with torch.no_grad():
        own, labels, example_indices = _prototypes(head, support_set.positives, "foreground")
        means = functional.normalize(own.new_zeros(len(support_set.positives), own.shape[1]).index_add(0, labels, own))
        surrounding = _prototypes(head, support_set.positives, "background")[0]
        distant_prototypes = [
            some[(some @ means.T).amax(1) < max_cosine]
            for some, max_cosine in ((background.pool, POOL_MAX_COSINE), (surrounding, SURROUNDING_MAX_COSINE))
        ]
        others = torch.cat(
            [*distant_prototypes, *(background.whiten(example.foreground) for example in support_set.global_negatives)]
        )
        before = background.embed(background.memory, strength)
    # An only example is held out prototype by prototype, as the background is.
    features = torch.cat([own, others])
    targets = functional.pad(functional.one_hot(labels).float(), (0, 0, 0, len(others)))
    groups = torch.arange(len(features), device=features.device) + len(features)
    is_multi_shot = labels.new_tensor([len(examples) > 1 for examples in support_set.positives]).bool()[labels]
    groups[: len(own)][is_multi_shot] = example_indices[is_multi_shot]

    optimizer, generator = torch.optim.Adam(background.metric.parameters(), _LEARNING_RATE), torch.Generator()
    for _ in range(steps):
        sampled_indices = torch.randperm(len(features), generator=generator)[:_MAX_PROTOTYPES]
        held = (torch.rand(2 * len(features), generator=generator).to(groups.device) < _HELD_OUT_FRACTION)[
            groups[sampled_indices]
        ]
        embedded, expected = background.embed(features[sampled_indices], strength), targets[sampled_indices]
        keys, query_items, ground_truth = embedded[~held], embedded[held], expected[held]
        scores = kernel(query_items @ keys.T) @ solve_ridge(keys, expected[~held])
        log_probabilities = functional.pad(12 * scores - 4, (1, 0)).log_softmax(1)
        loss = -(log_probabilities * torch.cat([1 - ground_truth.sum(1, keepdim=True), ground_truth], 1)).sum() / max(
            len(ground_truth), 1
        )
        loss = loss + _DRIFT_PENALTY * (1 - (background.embed(background.memory, strength) * before).sum(1)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        advance(f"loss {loss.item():.3f}")


def _prototypes(
    head: RidgeHead, classes: Sequence[Sequence[CategoryFeatures]], part: str
) -> tuple[Tensor, Tensor, Tensor]:
    """Whitened [P, C], with the index of each one's class [P] and example [P]."""
    rows = [(k, getattr(example, part)) for k, examples in enumerate(classes) for example in examples]
    features = torch.cat([some for _, some in rows])
    example_indices = torch.repeat_interleave(torch.tensor([len(some) for _, some in rows], device=features.device))
    return (
        head.background.whiten(features),
        example_indices.new_tensor([k for k, _ in rows])[example_indices],
        example_indices,
    )
