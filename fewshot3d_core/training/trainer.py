"""The training loop of every preset, on one device or under torchrun."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import yaml
from filelock import FileLock, Timeout
from lightning_fabric import Fabric
from lightning_fabric.plugins import MixedPrecision
from lightning_fabric.strategies import DDPStrategy
from pydantic import NonNegativeFloat, NonNegativeInt
from torch.utils.data import DataLoader, Dataset
from torch.utils.tensorboard import SummaryWriter

from fewshot3d_core.files import write_atomically
from fewshot3d_core.progress import console, progress_bar
from fewshot3d_core.settings import Settings
from fewshot3d_core.training.schedule import Schedule
from fewshot3d_core.training.state import TrainerState, restore_state, save_state
from fewshot3d_core.training.task import Task

WEIGHTS_FILE = "weights.safetensors"
"""A phase's best checkpoint. It exists only once the phase is complete."""


class TrainerSettings(Settings):
    """Execution settings. They may differ when an interrupted run is resumed."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["float32", "bfloat16", "float16"] = "float32"
    workers: NonNegativeInt = 0
    """The number of processes that prepare batches."""
    save_every_s: NonNegativeFloat = 60.0


class Trainer:
    def __init__(self, settings: TrainerSettings) -> None:
        self.settings = settings
        device = settings.device
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        if device == "cuda" and not torch.cuda.is_available():
            raise ValueError("trainer.device is cuda, but PyTorch finds no CUDA device")
        if device == "cpu" and settings.precision == "float16":
            raise ValueError("trainer.precision float16 needs a GPU; use bfloat16 on a CPU")
        world_size, local_world_size = (int(os.environ.get(name, 1)) for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"))
        precision: Any = {"bfloat16": "bf16-mixed", "float16": "16-mixed"}.get(settings.precision)
        self.fabric = Fabric(
            accelerator=device,
            devices=local_world_size,
            num_nodes=world_size // local_world_size,
            strategy=DDPStrategy(find_unused_parameters=True) if world_size > 1 else "auto",
            plugins=precision and _Float32InputPrecision(precision, device),
        )
        self.fabric.launch()

    @contextmanager
    def claim(self, output_directory: Path, record: dict[str, Any]) -> Iterator[None]:
        """Lock a phase's `output_directory` against other runs, and write `record` to its settings.yaml."""
        with ExitStack() as stack:
            if self.fabric.is_global_zero:
                output_directory.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(FileLock(output_directory / ".lock", timeout=0))
                except Timeout:
                    raise ValueError(f"another run is training {output_directory}") from None
                write_atomically(output_directory / "settings.yaml", yaml.safe_dump(record, sort_keys=False).encode())
                console.print(f"Training {output_directory}")
            yield

    def fit(self, task: Task, schedule: Schedule, output_directory: Path, seed: int) -> None:
        """Train, resuming from any state in `output_directory`, and write the best weights there as WEIGHTS_FILE."""
        fabric, is_rank_zero = self.fabric, self.fabric.is_global_zero
        steps = schedule.length(task.steps_per_epoch / fabric.world_size)
        validation_steps = {math.ceil(steps * (i + 1) / schedule.validations) for i in range(schedule.validations)}
        state_path, best_path = output_directory / "state.safetensors", output_directory / "best.safetensors"

        optimizer = schedule.build_optimizer(task.to(fabric.device), task.network)
        state = restore_state(state_path, task, optimizer) if state_path.exists() else TrainerState()
        model, fabric_optimizer = fabric.setup(task, optimizer)
        fabric.strategy.precision.load_state_dict(state.loss_scaler or fabric.strategy.precision.state_dict())
        batches = DataLoader(
            _StepDataset(task.draw_batch, seed, fabric.global_rank),
            batch_size=None,
            sampler=range(state.step, steps),
            num_workers=self.settings.workers,
            pin_memory=fabric.device.type == "cuda",
        )
        writer = SummaryWriter(str(output_directory), purge_step=state.step + 1) if is_rank_zero else None
        save_time_s = time.monotonic()
        try:
            with progress_bar(output_directory.name, steps, state.step, shown=is_rank_zero) as advance:
                for torch_seed, batch in batches:
                    torch.manual_seed(torch_seed)
                    task.train().progress = state.step / steps
                    for group in optimizer.param_groups:
                        group["lr"] = group["initial_lr"] * schedule.rate_factor(state.step, steps)
                    metrics = self._run_step(model, fabric_optimizer, batch, schedule)
                    state.step += 1
                    advance(f"loss {metrics['loss/total']:.3f}")
                    if writer is None:
                        continue
                    if state.step in validation_steps:
                        metrics |= _validate_and_save(task, state, best_path)
                    for name, value in metrics.items():
                        writer.add_scalar(name, value, state.step)
                    is_save_due = time.monotonic() - save_time_s >= self.settings.save_every_s
                    if (is_save_due or state.step in validation_steps) and state.step < steps:
                        state.loss_scaler = fabric.strategy.precision.state_dict()
                        save_state(state_path, task, optimizer, state)
                        save_time_s = time.monotonic()
        finally:
            if writer is not None:
                writer.close()
        if is_rank_zero:
            best_path.replace(output_directory / WEIGHTS_FILE)
            state_path.unlink(missing_ok=True)
        fabric.barrier()

    def _run_step(self, model: Any, optimizer: Any, batch: Any, schedule: Schedule) -> dict[str, float]:
        """Run one optimization step, and return the metrics to log. The losses are read once, after the update."""
        terms = model(self.fabric.to_device(batch))
        losses = torch.stack([term.float() for term in terms.values()])
        self.fabric.backward(losses.sum())
        if schedule.max_gradient_norm is not None:
            self.fabric.clip_gradients(model, optimizer, max_norm=schedule.max_gradient_norm, error_if_nonfinite=False)
        optimizer.step()
        optimizer.zero_grad()
        values = losses.detach().tolist()
        metrics = {f"loss/{name}": value for name, value in zip(terms, values, strict=True)}
        metrics["loss/total"] = sum(values)
        if not math.isfinite(metrics["loss/total"]):
            raise ValueError(f"training diverged, with {metrics}; lower learning_rate or set max_gradient_norm")
        return metrics | {"learning_rate": max(group["lr"] for group in optimizer.param_groups)}


def _validate_and_save(task: Task, state: TrainerState, path: Path) -> dict[str, float]:
    """Validate, save the network to `path` unless an earlier score was higher, and return the metrics to log."""
    with torch.no_grad():
        score = task.eval().validate()
    if score is None or math.isnan(score):
        if state.best_score is None:
            task.network.save(path)
        return {}
    if state.best_score is None or score >= state.best_score:
        task.network.save(path)
        state.best_score = score
    console.print(f"{path.parent.name}: step {state.step}, validation {score:.4f}, best {state.best_score:.4f}")
    return {"validation": score}


@dataclass
class _StepDataset(Dataset):
    """A step's batch and torch seed depend only on `seed`, `rank` and the step, so a resumed run is reproducible."""

    draw_batch: Callable[[np.random.Generator], Any]
    seed: int
    rank: int

    def __getitem__(self, step: int) -> tuple[int, Any]:
        rng = np.random.default_rng([self.seed, self.rank, step])
        torch_seed = int(rng.integers(2**62))
        torch.default_generator.manual_seed(torch_seed + 1)
        return torch_seed, self.draw_batch(rng)


class _Float32InputPrecision(MixedPrecision):
    """Autocast without casting the batch: 16 bits would round a coordinate of 5 m by centimetres."""

    def convert_input(self, data: Any) -> Any:
        return data
