"""Label propagation from class prototypes and a stored pool of background prototypes to a frame's patches."""

from collections.abc import Callable

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from fewshot3d_core.backbones.dinov2 import WIDTH
from fewshot3d_core.methods.attmpti.dino.encoder import compute_unit_prototypes
from fewshot3d_core.methods.attmpti.mpti import PropagationSettings, build_propagation_classifier
from fewshot3d_core.methods.attmpti.segmenter import compute_probabilities, group_foreground_features
from fewshot3d_core.methods.common.features import SupportFeatures
from fewshot3d_core.methods.support import SupportSet

_MIN_SCORE = 1e-9
"""Keeps the logarithm finite for a patch that a label does not reach."""


class DinoSegmenterSettings(PropagationSettings):
    prototypes: PositiveInt = 30
    """For each class."""
    neighbours: PositiveInt = 20
    sigma: PositiveFloat = 0.4
    alpha: float = Field(default=0.8, gt=0, lt=1)
    color_pool_size: PositiveInt = 512
    normals_pool_size: PositiveInt = 96
    """The numbers of stored background prototypes, for frames with and without color."""
    max_background_similarity: float = Field(default=0.6, ge=-1, le=1)
    """A background prototype is dropped if its cosine with a class prototype reaches this: it may be of that class."""
    background_prototypes: PositiveInt = 256
    """The maximum number of prototypes from all examples' backgrounds."""


class DinoSegmenter(nn.Module):
    color_pool: Tensor
    normals_pool: Tensor
    """[P, C] float16 centered unit features of base classes."""

    def __init__(self, settings: DinoSegmenterSettings) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("color_pool", torch.zeros(settings.color_pool_size, WIDTH, dtype=torch.float16))
        self.register_buffer("normals_pool", torch.zeros(settings.normals_pool_size, WIDTH, dtype=torch.float16))

    def get_pool(self, colored: bool) -> Tensor:
        return self.color_pool if colored else self.normals_pool

    def fit(self, support_set: SupportSet[SupportFeatures]) -> Callable[[Tensor], Tensor]:
        """Return the function from patch features [F, C] to probabilities [F, 1 + K]; column 0 is the background."""
        settings = self.settings
        groups, negative_columns = group_foreground_features(support_set)
        prototypes = [compute_unit_prototypes(group, settings.prototypes) for group in groups]
        class_prototypes = torch.cat(prototypes[: len(support_set.positives)])

        def select_dissimilar(features: Tensor) -> Tensor:
            return features[(features @ class_prototypes.T).amax(1) < settings.max_background_similarity]

        background = torch.cat([shot.background for shots in support_set.positives for shot in shots])
        background = select_dissimilar(background)
        pool = select_dissimilar(self.get_pool(support_set.colored).float())
        background = torch.cat([compute_unit_prototypes(background, settings.background_prototypes), pool])
        classifier = build_propagation_classifier([background, *prototypes], settings)
        # A small object has few prototypes, so each group's labels are scaled to the same total.
        label_weights = background.new_tensor([1, *(settings.prototypes / len(group) for group in prototypes)])

        def classify_patches(features: Tensor) -> Tensor:
            scores = (classifier(features) * label_weights).clamp(min=_MIN_SCORE)
            # The softmax of the logarithms divides each patch's scores by their sum.
            return compute_probabilities(scores.log(), negative_columns)

        return classify_patches
