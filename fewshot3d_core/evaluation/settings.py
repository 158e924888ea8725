"""The evaluator's settings. This module has no slow imports, because the CLI's help uses it."""

from dataclasses import dataclass
from enum import Enum


class InputKind(str, Enum):
    """The form in which a stored frame is passed to the model."""

    RGBD = "rgbd"
    DEPTH = "depth"
    XYZRGB = "xyzrgb"
    XYZ = "xyz"
    MAP = "map"


@dataclass(frozen=True)
class EvaluatorSettings:
    input_kind: InputKind = InputKind.RGBD
    no_pose: bool = False
    """Withhold the pose from the model. Boxes are then not scored."""
    every: int = 1
    """The stride through the query frames."""
    min_score: float | None = None
    """The threshold of F1, precision and recall; None is each class's own, or else the model's."""
