"""The default `Method`. It assigns each class to a branch, and runs the branches that have a class."""

from dataclasses import dataclass

import numpy as np
from torch import nn

from fewshot3d_core.frame import Frame
from fewshot3d_core.methods.base import Method, MethodConfig
from fewshot3d_core.methods.default.category.branch import CategoryBranch, CategorySettings, FittedCategory
from fewshot3d_core.methods.default.instance.branch import InstanceBranch, InstanceSettings
from fewshot3d_core.methods.default.instance.scoring import FittedInstances
from fewshot3d_core.methods.prediction import Prediction
from fewshot3d_core.methods.support import EncodedSupport, NamedTensors, SupportExample, SupportSet, get_group


class DefaultConfig(CategorySettings, MethodConfig):
    """The groups `encoder`, `segmenter` and `detector` configure the category branch."""

    instance: InstanceSettings | None = None
    """Without it, the category branch takes every class."""

    def build(self) -> "DefaultMethod":
        return DefaultMethod(self)

    def with_quality(self, quality: int) -> "DefaultConfig":
        encoder = self.encoder.model_copy(update={"patches": quality * self.encoder.patches})
        return self.model_copy(update={"encoder": encoder})


@dataclass(frozen=True, eq=False)
class FittedDefault:
    """The fitted state of each branch; None for a branch that does not run."""

    instance: FittedInstances | None = None
    category: FittedCategory | None = None


class DefaultMethod(Method[FittedDefault]):
    def __init__(self, config: DefaultConfig) -> None:
        self.category = CategoryBranch(config)
        self.instance = None if config.instance is None else InstanceBranch(config.instance, config.min_score)

    def predict(self, frame: Frame, fitted: FittedDefault) -> list[Prediction]:
        predictions = []
        if self.instance is not None and fitted.instance is not None:
            # Particular objects: propose every object, describe each, match it or reject it, and fit its box.
            predictions.append(self.instance.predict(frame, fitted.instance))
        if fitted.category is not None:
            # Kinds of objects: label image features by their prototypes, then vote for centers and regress boxes.
            predictions.append(self.category.predict(frame, fitted.category))
        return predictions

    def fit(self, support_set: SupportSet[EncodedSupport]) -> FittedDefault:
        instance_classes, category_classes = self._assign_classes(support_set)
        instance = None if self.instance is None else self.instance.fit(support_set, instance_classes)
        return FittedDefault(instance, self.category.fit(support_set, category_classes))

    def encode_support(self, example: SupportExample) -> NamedTensors:
        return (self.instance or self.category).encode_support(example)

    def find_incomplete_supports(self, support_set: SupportSet[EncodedSupport]) -> list[EncodedSupport]:
        """The category branch's features are slow to compute, so only its own classes' examples get them."""
        if not (class_indices := self._assign_classes(support_set)[1]):
            return []
        selected = support_set.select_classes(class_indices)
        groups = [*selected.positives, *selected.negatives, selected.global_negatives]
        return [support for group in groups for support in group if not get_group("category", support.tensors)]

    def encode_deferred(self, example: SupportExample) -> NamedTensors:
        return self.category.encode_support(example)

    def select_proposal(self, frame: Frame, clicks: np.ndarray) -> SupportExample | None:
        return None if self.instance is None else self.instance.select_proposal(frame, clicks)

    def split_fitted(self, fitted: FittedDefault) -> tuple[FittedDefault | None, FittedDefault | None]:
        every_frame = None if fitted.instance is None else FittedDefault(instance=fitted.instance)
        return every_frame, None if fitted.category is None else FittedDefault(category=fitted.category)

    def get_modules(self) -> dict[str, nn.Module]:
        return self.category.get_modules() | ({} if self.instance is None else {"instance": self.instance.networks})

    def compute_fingerprint(self) -> str:
        return "".join(branch.compute_fingerprint() for branch in (self.category, self.instance) if branch is not None)

    @property
    def backend(self) -> str:
        return self.category.encoder.backend

    def warm_up(self) -> None:
        self.category.encoder.warm_up()
        if self.instance is not None:
            encoder = self.category.encoder
            self.instance.warm_up(encoder.image_network.embed_patches, encoder.settings.patches)

    def _assign_classes(self, support_set: SupportSet[EncodedSupport]) -> tuple[list[int], list[int]]:
        """Return the class indices of the instance branch, and those of the category branch."""
        instance_classes, category_classes = list[int](), list[int]()
        for index in range(len(support_set.positives)):
            mode = support_set.get_match_mode(index)
            is_instance = self.instance is not None and (
                self.instance.is_suitable(support_set, index) if mode == "auto" else mode == "instance"
            )
            (instance_classes if is_instance else category_classes).append(index)
        return instance_classes, category_classes
