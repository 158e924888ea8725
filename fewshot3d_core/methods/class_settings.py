"""The user's settings for one class. This module does not import torch, so that bank commands can use it."""

from dataclasses import dataclass
from typing import Literal, get_args

from fewshot3d_core.checks import check_finite_array

MatchMode = Literal["auto", "instance", "category"]
"""Whether a class means one particular object or any object of its kind; "auto" lets the method choose."""


@dataclass(frozen=True)
class ClassSettings:
    match: MatchMode = "auto"
    min_score: float | None = None
    """Replaces `model.min_score` for this class; None does not."""

    def __post_init__(self) -> None:
        if not isinstance(self.match, str) or self.match not in get_args(MatchMode):
            raise ValueError(f'match must be "auto", "instance" or "category", not {self.match!r}')
        if self.min_score is not None:
            object.__setattr__(self, "min_score", check_min_score(self.min_score))


def check_min_score(value: float) -> float:
    """Return `value` as a float from 0 to 1."""
    min_score = float(check_finite_array(value, "min_score", ()))
    if not 0 <= min_score <= 1:
        raise ValueError(f"min_score must be from 0 to 1, not {min_score}")
    return min_score
