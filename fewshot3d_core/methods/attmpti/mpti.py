"""Multi-prototype transductive inference (attMPTI, sections 3.2.2 and 3.2.3). It has no weights."""

from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from fewshot3d_core.methods.attmpti.graph import build_affinity_graph
from fewshot3d_core.methods.attmpti.propagation import propagate_labels
from fewshot3d_core.methods.attmpti.segmenter import BlockSegmenter, Classifier
from fewshot3d_core.methods.common.prototypes import compute_multi_prototypes
from fewshot3d_core.settings import Settings


class PropagationSettings(Settings):
    kind: Literal["mpti"] = "mpti"
    prototypes: PositiveInt = 100
    """The paper's n, for each class and for the background."""
    neighbours: PositiveInt = 200
    """The paper's k, of the k-NN graph."""
    sigma: PositiveFloat = 1.0
    alpha: float = Field(default=0.99, gt=0, lt=1)


class MptiSettings(PropagationSettings):
    def build(self) -> "Mpti":
        return Mpti(self)


class Mpti(BlockSegmenter):
    """The logits are the prototypes' labels, propagated over a graph of the prototypes and the queries."""

    def __init__(self, settings: MptiSettings) -> None:
        super().__init__()
        self.settings = settings

    def fit_classifier(self, groups: Sequence[Tensor]) -> Classifier:
        prototypes = [compute_multi_prototypes(group, self.settings.prototypes) for group in groups]
        return build_propagation_classifier(prototypes, self.settings)


def build_propagation_classifier(prototypes: Sequence[Tensor], settings: PropagationSettings) -> Classifier:
    """Return the function that propagates the one-hot labels of G groups of `prototypes` [P, C] to queries [M, C]."""
    labels = torch.block_diag(*(group.new_ones(len(group), 1) for group in prototypes))

    def classify(queries: Tensor) -> Tensor:
        neighbors, weights = build_affinity_graph(
            torch.cat([*prototypes, queries]), settings.neighbours, settings.sigma
        )
        seeds = torch.cat([labels, labels.new_zeros(len(queries), len(prototypes))])
        return propagate_labels(neighbors, weights, seeds, settings.alpha)[len(labels) :]

    return classify
