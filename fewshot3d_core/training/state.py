"""The state from which an interrupted phase resumes, as one safetensors file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import nn
from torch.optim import Optimizer

from fewshot3d_core.files import write_atomically


@dataclass
class TrainerState:
    """The completed step count, the best validation score, and the state of the float16 gradient scaler."""

    step: int = 0
    best_score: float | None = None
    loss_scaler: dict[str, Any] = field(default_factory=dict)


def save_state(path: Path, task: nn.Module, optimizer: Optimizer, state: TrainerState) -> None:
    """Atomically write the weights of `task`, the moments of `optimizer`, and `state`."""
    tensors = {f"task/{name}": value for name, value in task.state_dict().items()}
    for index, moments in optimizer.state_dict()["state"].items():
        tensors.update({f"{index}/{name}": value for name, value in moments.items()})
    copies = {name: value.detach().to("cpu", copy=True).contiguous() for name, value in tensors.items()}
    write_atomically(path, save(copies, {"position": json.dumps(asdict(state))}))


def restore_state(path: Path, task: nn.Module, optimizer: Optimizer) -> TrainerState:
    """Load the file into `task` and `optimizer`, and return the rest of the state."""
    groups: dict[str, dict[str, Any]] = {}
    try:
        with safe_open(path, framework="pt") as file:
            state = TrainerState(**json.loads(file.metadata()["position"]))
            for key in file.keys():  # noqa: SIM118
                group, name = key.split("/", 1)
                groups.setdefault(group, {})[name] = file.get_tensor(key)
        task.load_state_dict(groups.pop("task"))
    except (SafetensorError, RuntimeError) as error:
        raise ValueError(f"{path} cannot be restored ({str(error)[:300]}); delete it to restart the phase") from None
    optimizer.load_state_dict(optimizer.state_dict() | {"state": {int(i): moments for i, moments in groups.items()}})
    return state
