"""A method's modules as one trainable network, loaded from a preset or a checkpoint."""

from pathlib import Path
from typing import Any

import yaml
from torch import nn

from fewshot3d_core.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from fewshot3d_core.methods.base import Method
from fewshot3d_core.methods.config import ModelConfig, apply_quality, parse_model_config

PRESET_DIRECTORY = Path(__file__).parent / "presets"


class Network(nn.Module):
    """The `method` of a config, with that method's modules as its children. A new one is untrained."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.method: Method[Any] = config.build()
        for name, module in self.method.get_modules().items():
            self.add_module(name, module)

    @classmethod
    def load(cls, source: str | Path, quality: int = 1) -> "Network":
        """Load a preset by its name, or a checkpoint by its path."""
        if source in (presets := list_presets()):
            path = PRESET_DIRECTORY / f"{source}.safetensors"
        elif not (path := Path(source).expanduser()).is_file():
            raise ValueError(f"{str(source)!r} is neither a preset ({', '.join(presets)}) nor a checkpoint file")
        checkpoint = read_checkpoint(path)
        config = preset_config(str(source)) if source in presets else parse_model_config(checkpoint.config)
        network = cls(apply_quality(config, quality))
        try:
            network.load_state_dict(checkpoint.weights)
        except RuntimeError as error:
            raise ValueError(f"the weights in {path} do not match its config: {str(error)[:300]}") from None
        return network

    def save(self, path: str | Path) -> None:
        """Write the config and the weights as one safetensors file."""
        write_checkpoint(Path(path), Checkpoint(self.config.model_dump(mode="json"), self.state_dict()))


def list_presets() -> list[str]:
    """Return the names of the presets, sorted."""
    return sorted(path.stem for path in PRESET_DIRECTORY.glob("*.yaml"))


def preset_config(name: str) -> ModelConfig:
    """Return the config of a preset, without its weights."""
    return parse_model_config(yaml.safe_load((PRESET_DIRECTORY / f"{name}.yaml").read_bytes()))
