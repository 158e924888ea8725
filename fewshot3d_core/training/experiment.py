"""An experiment: a model, the phases that train it, and its evaluation."""

import hashlib
import json
from functools import reduce
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeInt
from safetensors.torch import save

from fewshot3d_core.methods.config import ModelConfig
from fewshot3d_core.network import Network
from fewshot3d_core.settings import Settings
from fewshot3d_core.training.attmpti.episodic import EpisodicSettings
from fewshot3d_core.training.attmpti.evaluation import EpisodeEvaluation
from fewshot3d_core.training.attmpti.pretraining import PretrainingSettings
from fewshot3d_core.training.default.background import MetricSettings
from fewshot3d_core.training.default.base_class_matcher import BaseClassMatcherSettings
from fewshot3d_core.training.default.detector import ScaledTaskSettings
from fewshot3d_core.training.default.encoder import BoundarySettings, DistillationSettings
from fewshot3d_core.training.default.instance.heads import MatchingTaskSettings, QualityTaskSettings
from fewshot3d_core.training.default.instance.proposals import ProposalTaskSettings
from fewshot3d_core.training.default.segmenter import RidgeTaskSettings
from fewshot3d_core.training.metadet3d.detection import DetectionSettings
from fewshot3d_core.training.metadet3d.evaluation import DetectionEvaluation
from fewshot3d_core.training.schedule import Schedule, get_submodule
from fewshot3d_core.training.trainer import WEIGHTS_FILE, Trainer, TrainerSettings

AnyTask = Annotated[
    PretrainingSettings
    | EpisodicSettings
    | DetectionSettings
    | BoundarySettings
    | DistillationSettings
    | MetricSettings
    | BaseClassMatcherSettings
    | RidgeTaskSettings
    | ScaledTaskSettings
    | ProposalTaskSettings
    | QualityTaskSettings
    | MatchingTaskSettings,
    Field(discriminator="kind"),
]
AnyEvaluation = Annotated[EpisodeEvaluation | DetectionEvaluation, Field(discriminator="kind")]


class Phase(Schedule):
    task: AnyTask
    part: str = ""
    """The path of the only submodule that the phase passes on. Models with equal settings for it share the phase."""
    model: ModelConfig | None = None
    """Other settings for the same weights during this phase, such as fewer points for speed."""


class Experiment(Settings):
    model: ModelConfig
    weights: str | None = None
    """A preset or checkpoint to start from, in place of random weights."""
    phases: dict[str, Phase | None] | None = None
    """In order; null removes a phase that an extended file defines."""
    evaluation: AnyEvaluation | None = None
    seed: NonNegativeInt = 0
    output: Path = Path("runs")
    trainer: TrainerSettings = TrainerSettings()

    def network(self, trainer: Trainer | None = None) -> Network:
        """Return the network after all phases. `trainer` runs the incomplete ones; without it, they are an error."""
        torch.manual_seed(self.seed)
        network, run_id = Network(self.model), f"seed {self.seed}"
        if self.weights is not None:
            _copy_weights(Network.load(self.weights), network, "", self.weights)
            run_id += ", weights " + _compute_digest(save({k: v.contiguous() for k, v in network.state_dict().items()}))
        phases = [(name, phase) for name, phase in (self.phases or {}).items() if phase is not None]
        for index, (name, phase) in enumerate(phases):
            # The directory's name hashes all that its weights depend on, so no run resumes or overwrites another.
            record = {
                "after": run_id,
                "model": _get_part_settings(phase.model or self.model, phase.part),
                "phase": phase.model_dump(mode="json", exclude={"model"}),
            }
            run_id = f"{name}-{_compute_digest(json.dumps(record, sort_keys=True).encode())}"
            directory = self.output.expanduser() / run_id
            if not (directory / WEIGHTS_FILE).exists():
                if trainer is None:
                    raise ValueError(f"{directory} is not trained: run train with the same settings, or use --weights")
                seed = self.seed * 1000 + index
                torch.manual_seed(seed)
                phase_network = Network(phase.model or self.model)
                _copy_weights(network, phase_network, "", f"the model before the phase {name}")
                task = phase.task.build(phase_network)
                with trainer.claim(directory, record):
                    trainer.fit(task, phase, directory, seed)
            _copy_weights(Network.load(directory / WEIGHTS_FILE), network, phase.part, str(directory))
        return network.eval()


def _get_part_settings(model: ModelConfig, part: str) -> dict[str, Any]:
    try:
        return reduce(getattr, filter(None, part.split(".")), model).model_dump(mode="json")
    except AttributeError:
        raise ValueError(f"a phase's part must be a group of the model's settings, not {part!r}") from None


def _copy_weights(source: Network, target: Network, part: str, origin: str) -> None:
    try:
        get_submodule(target, part).load_state_dict(get_submodule(source, part).state_dict())
    except RuntimeError as error:
        raise ValueError(f"the weights of {origin} do not fit this experiment's model: {str(error)[:300]}") from None


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:10]
