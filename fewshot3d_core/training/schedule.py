"""A training phase's length, optimizer and learning rate schedule."""

import math
from collections import defaultdict
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import nn

from fewshot3d_core.settings import Settings

UnitInterval = Annotated[float, Field(ge=0, le=1)]


class Schedule(Settings):
    """`warmup` and `decay_at` are fractions of the phase, so the schedule scales with the phase's length."""

    steps: PositiveInt | None = None
    epochs: PositiveFloat | None = None
    """Used only if `steps` is None."""
    optimizer: Literal["adam", "adamw"] = "adam"
    learning_rate: NonNegativeFloat = 1e-3
    learning_rates: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    """Rates for submodules, such as `encoder.backbone`. The longest matching path applies; 0 freezes the submodule."""
    weight_decay: NonNegativeFloat = 0.0
    warmup: UnitInterval = 0.0
    cosine: bool = False
    decay_at: tuple[UnitInterval, ...] = ()
    decay: UnitInterval = 0.5
    max_gradient_norm: PositiveFloat | None = None
    validations: PositiveInt = 10
    """The number of validations in the phase. The weights with the best score are kept."""

    @model_validator(mode="after")
    def _check_length(self) -> "Schedule":
        if self.steps is None and self.epochs is None:
            raise ValueError("a phase needs steps or epochs")
        return self

    def length(self, steps_per_epoch: float) -> int:
        """Return the number of steps in the phase."""
        return self.steps or max(math.ceil((self.epochs or 0) * steps_per_epoch), 1)

    def rate_factor(self, step: int, steps: int) -> float:
        """Return the multiplier of the learning rates at `step`, counted from 0, of `steps`."""
        factor = self.decay ** sum(step >= milestone * steps for milestone in self.decay_at)
        if self.cosine:
            factor *= (1 + math.cos(math.pi * step / steps)) / 2
        return factor * min((step + 1) / max(self.warmup * steps, 1), 1)

    def build_optimizer(self, task: nn.Module, network: nn.Module) -> torch.optim.Optimizer:
        """Return an optimizer of `task`, which contains `network`. Parameters with a rate of 0 are frozen."""
        rates = {parameter: self.learning_rate for parameter in task.parameters() if parameter.requires_grad}
        for name in sorted(self.learning_rates, key=len):
            module = get_submodule(network, name)
            rates.update(
                {parameter: self.learning_rates[name] for parameter in module.parameters() if parameter in rates}
            )
        groups = defaultdict(list)
        for parameter, rate in rates.items():
            parameter.requires_grad_(rate > 0)
            groups[rate].append(parameter)
        return {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[self.optimizer](
            [{"params": group, "lr": rate, "initial_lr": rate} for rate, group in groups.items() if rate > 0],
            weight_decay=self.weight_decay,
            foreach=True,
        )


def get_submodule(network: nn.Module, name: str) -> nn.Module:
    """Return the submodule at the dotted path `name`, or `network` itself for ""."""
    try:
        return network.get_submodule(name)
    except AttributeError as error:
        raise ValueError(f"the network has no submodule {name!r}: {error}") from None
