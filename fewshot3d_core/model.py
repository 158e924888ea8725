"""`FewShot3D`, the public model: it stores examples of objects, and detects those objects in frames."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import reduce
from pathlib import Path
from types import EllipsisType

import numpy as np
import torch
from numpy.typing import ArrayLike

from fewshot3d_core.bank.bank import Bank, Support
from fewshot3d_core.bank.fitted import FittedModel
from fewshot3d_core.bank.manager import SupportManager
from fewshot3d_core.boxes import Box
from fewshot3d_core.frame import MIN_POINTS, Frame
from fewshot3d_core.geometry.gravity import compute_aligned_to_output, compute_gravity_alignment
from fewshot3d_core.methods.class_settings import ClassSettings, MatchMode, check_min_score
from fewshot3d_core.methods.prediction import Prediction
from fewshot3d_core.methods.support import EncodedSupport, SupportSet
from fewshot3d_core.network import Network
from fewshot3d_core.postprocessing import build_empty_result, build_result, merge_results
from fewshot3d_core.result import Result
from fewshot3d_core.runtime.devices import apply_thread_limit, resolve_device
from fewshot3d_core.selection.prompts import Rectangle, Selection, select_object


class FewShot3D:
    """A network and its support bank. One thread may teach while others run frames."""

    def __init__(self, network: Network, bank: str | Path | None = None, device: str | None = "auto") -> None:
        self.device = resolve_device(device)
        self.min_score = network.config.min_score
        self.network = network.to(self.device).eval()
        with ExitStack() as on_failure:
            opened_bank = on_failure.enter_context(closing(Bank(bank)))
            network.method.warm_up()
            self._supports = SupportManager(network.method, opened_bank, self.device)
            on_failure.pop_all()

    @classmethod
    def load(
        cls,
        preset: str | Path = "default",
        bank: str | Path | None = None,
        device: str | None = "auto",
        *,
        threads: int = 0,
        quality: int = 1,
    ) -> "FewShot3D":
        """Load a preset or a checkpoint. `bank` is a file, created if missing; None keeps examples in memory.

        `threads` limits the CPU cores that PyTorch and the image network use in this process; 0 is no limit.
        `quality`, from 1 to 4, multiplies the number of image patches.
        """
        with apply_thread_limit(threads):
            return cls(Network.load(preset, quality), bank, device)

    @torch.inference_mode()
    def __call__(self, frame: Frame, min_score: float | None = None, *, fitted: FittedModel | None = None) -> Result:
        """Detect the taught objects. The call keeps no state. `fitted` replaces the bank's current snapshot.

        `min_score` applies to all classes. Without it, a class uses its configured minimum, or else `self.min_score`.
        """
        default_min_score = check_min_score(self.min_score if min_score is None else min_score)
        frame = _check_frame(frame)
        fitted = fitted or self.get_fitted(frame.color is not None)
        if fitted.state is None or np.count_nonzero(frame.valid) < MIN_POINTS:
            return build_empty_result(frame, fitted.class_names)

        class_min_scores = fitted.min_scores if min_score is None else {}
        alignment = compute_gravity_alignment(frame)
        aligned = frame.with_pose(alignment)
        results = [
            build_result(
                aligned,
                _filter_proposals(prediction, class_min_scores, default_min_score),
                fitted.class_names,
                min_score=min([default_min_score, *class_min_scores.values()]),
                label_min_score=self.network.config.min_score,
                aligned_to_output=compute_aligned_to_output(frame, alignment),
            )
            for prediction in fitted.method.predict(aligned, fitted.state)
        ]
        return reduce(merge_results, results) if results else build_empty_result(frame, fitted.class_names)

    def get_fitted(self, colored: bool) -> FittedModel:
        """Return the snapshot for frames with or without color. It is replaced whenever the bank changes."""
        return self._supports.get_fitted(colored)

    @torch.inference_mode()
    def select(
        self,
        frame: Frame,
        *,
        box: Box | None = None,
        mask: ArrayLike | None = None,
        point: ArrayLike | None = None,
        roi: Rectangle | None = None,
    ) -> Selection:
        """Return the mask and box that `add_support` would store for the same prompt. Nothing is stored."""
        return select_object(_check_frame(frame), box, mask, point, roi, self.network.method.select_proposal)

    def add_support(
        self,
        name: str,
        frame: Frame,
        *,
        box: Box | None = None,
        mask: ArrayLike | None = None,
        point: ArrayLike | None = None,
        roi: Rectangle | None = None,
        negative: bool = False,
    ) -> Support:
        """Teach one example. On return it is on disk, and the next frame is searched for it.

        Select the object by a `box`, a `mask`, one or more clicks (`point`), a rectangle (`roi`: x, y, width, height in
        pixels), or by no prompt for the object at the center. `negative` says that it is not a `name`, or
        with an empty name, not of any class.
        """
        name = self.check_support(name, negative)
        selection = self.select(frame, box=box, mask=mask, point=point, roi=roi)
        return self._supports.add_support(name, frame, selection.mask, selection.box, bool(negative))

    def check_support(self, name: str, negative: bool = False) -> str:
        """Return the class name under which `add_support` would store an example, or raise its ValueError."""
        with self._supports.lock_bank() as bank:
            return bank.check_support(name, bool(negative))

    def configure_class(
        self, name: str, *, match: MatchMode | None = None, min_score: float | EllipsisType | None = ...
    ) -> ClassSettings:
        """Store the given settings of a class in the bank, and return all its settings. Omitted ones are unchanged.

        `match` is a MatchMode. `min_score` replaces `self.min_score` for the class; None clears it.
        """
        return self._supports.configure_class(name, match, min_score)

    def list_class_settings(self) -> dict[str, ClassSettings]:
        """Return every class's settings by its name."""
        with self._supports.lock_bank() as bank:
            return bank.list_class_settings()

    def leave_out(self, support_id: str) -> Result:
        """Fit to all other examples, and return the result on this example's frame. No example is removed."""
        fitted, frame = self._supports.fit_without(support_id)
        return self(frame, fitted=fitted)

    def get_support_set(self, colored: bool = True, match: MatchMode | None = None) -> SupportSet[EncodedSupport]:
        """Return the encoded examples in the order of `class_names`. `match` overrides every class's setting."""
        return self._supports.get_support_set(colored, match)

    def list_supports(self) -> list[Support]:
        """Return every example, oldest first."""
        with self._supports.lock_bank() as bank:
            return bank.list_supports()

    def remove_support(self, support_id: str) -> int:
        """Remove one example, and its class if it was the last. Return 1."""
        if not isinstance(support_id, str) or not (removed_count := self._supports.remove_support(support_id)):
            raise ValueError(f"there is no example with the id {support_id!r}")
        return removed_count

    def remove_class(self, name: str) -> int:
        """Remove a class. Return its number of examples, negative ones included."""
        if not (removed_count := self._supports.remove_class(name)):
            raise ValueError(f'there is no class named "{name}"')
        return removed_count

    @property
    def class_names(self) -> dict[int, str]:
        """The names of the classes that have a positive example, by label."""
        return dict(self.get_fitted(True).class_names)

    @property
    def bank_error(self) -> str:
        """Why other processes' changes to the bank cannot be loaded at present; empty if they can. It never blocks."""
        return self._supports.refresh_error

    @property
    def backend(self) -> str:
        """The inference back end and its precision."""
        return self.network.method.backend

    def close(self) -> None:
        """Close the bank file. Every change is already on disk."""
        self._supports.close()


def _filter_proposals(prediction: Prediction, min_scores: Mapping[int, float], default_min_score: float) -> Prediction:
    """Drop the proposals below their class's entry in `min_scores`. `build_result` applies a uniform threshold."""
    if not min_scores:
        return prediction
    proposals = [p for p in prediction.proposals if p.score >= min_scores.get(p.class_index, default_min_score)]
    return replace(prediction, proposals=proposals)


def _check_frame(frame: Frame) -> Frame:
    if not isinstance(frame, Frame):
        raise ValueError(f"frame must come from Frame.from_depth or Frame.from_points, not be a {type(frame).__name__}")
    return frame
