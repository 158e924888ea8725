"""The interface of a few-shot method.

Methods work in the aligned frame: z is up and the origin is at the sensor. The pose of every `Frame` that they receive
leads to it, and every point and box that they receive or return is in it.
"""

from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

import numpy as np
from pydantic import Field
from torch import nn

from fewshot3d_core.frame import Frame
from fewshot3d_core.methods.prediction import Prediction
from fewshot3d_core.methods.support import EncodedSupport, NamedTensors, SupportExample, SupportSet
from fewshot3d_core.settings import Settings

Fitted = TypeVar("Fitted")
Config = TypeVar("Config", bound="MethodConfig")


class Method(ABC, Generic[Fitted]):
    """An algorithm and its modules. `Fitted` is what it computes from a support set, and is never modified.

    All calls are made in inference mode, and `predict` may run while another thread encodes or fits.
    """

    @abstractmethod
    def get_modules(self) -> dict[str, nn.Module]:
        """Return the trainable modules by name. The names prefix checkpoint keys, and match the config's groups."""

    @abstractmethod
    def encode_support(self, example: SupportExample) -> NamedTensors:
        """Compute the features of one example. The bank caches them under `compute_fingerprint()`."""

    def find_incomplete_supports(self, support_set: SupportSet[EncodedSupport]) -> list[EncodedSupport]:
        """Return the examples, negatives included, for which `fit` will need the tensors of `encode_deferred`.

        It is called once before each fit. Examples that already have those tensors may be returned too.
        """
        return []

    def encode_deferred(self, example: SupportExample) -> NamedTensors:
        """Compute the features that only some support sets need. They are added to the example's cached tensors."""
        return {}

    @abstractmethod
    def fit(self, support_set: SupportSet[EncodedSupport]) -> Fitted:
        """Compute all that depends on the support set alone. It has at least one class."""

    @abstractmethod
    def predict(self, frame: Frame, fitted: Fitted) -> list[Prediction]:
        """Return one prediction for each branch that ran. Where several label an input, the first has priority."""

    @abstractmethod
    def compute_fingerprint(self) -> str:
        """Hash all that the encoding of examples depends on: code version, settings, weights and numeric precision."""

    @property
    def backend(self) -> str:
        """The inference back end and its precision, valid after `warm_up`."""
        return "PyTorch"

    def warm_up(self) -> None:
        """Load and compile whatever would delay or fail the first frame. The modules are on their device."""

    def select_proposal(self, frame: Frame, clicks: np.ndarray) -> SupportExample | None:
        """Return the object proposal at `clicks` [K, 3], or None to select the object by region growing."""
        return None

    def split_fitted(self, fitted: Fitted) -> tuple[Fitted | None, Fitted | None]:
        """Split `fitted` into the part that a stream runs on every frame, and the part that it runs on key frames."""
        return fitted, None


class MethodConfig(Settings):
    """The validated settings of one method. Each subclass accepts only components that work together."""

    min_score: float = Field(default=0.3, ge=0, le=1, description="Detections that score less are dropped")

    def build(self) -> Method[Any]:
        """Create the method with untrained modules."""
        raise NotImplementedError

    def with_quality(self: Config, quality: int) -> Config:
        """Return the config with `quality` times the image patches, for `quality` above 1."""
        raise ValueError(f"quality must be 1 for a model without an image network, not {quality}")
