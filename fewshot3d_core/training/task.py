"""The interfaces of a training task and of an evaluation."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor, nn

from fewshot3d_core.network import Network
from fewshot3d_core.settings import Settings


class Task(nn.Module):
    """A network with its data and loss. Layers that only training needs belong to the task, and are not saved."""

    draw_batch: Callable[[np.random.Generator], Any]
    """Samples one step's batch from the generator alone: a named tuple of CPU tensors, possibly nested.

    It may run in a worker process.
    """
    steps_per_epoch: int
    """The number of batches in one pass over the data."""
    progress = 0.0
    """The completed fraction of the phase, from 0 to 1. The trainer sets it."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Any) -> dict[str, Tensor]:
        """Return the weighted scalar loss terms by name. The trainer logs them and minimizes their sum."""
        raise NotImplementedError

    def validate(self) -> float | None:
        """Return a score on base classes, higher for better weights. With None, the final weights are kept."""
        return None


class TaskSettings(Settings):
    def build(self, network: Network) -> Task:
        """Open the data and create the task."""
        raise NotImplementedError


class EvaluationSettings(Settings):
    def measure(self, network: Network) -> dict[str, float]:
        """Return metrics in 0..1 by name, the primary one first. The network is on its device, in evaluation mode."""
        raise NotImplementedError
