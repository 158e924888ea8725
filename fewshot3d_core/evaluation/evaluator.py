"""Evaluation of any model on a frame folder, through `add_support` and `model(frame)`."""

import logging
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fewshot3d_core.checks import check_class_name
from fewshot3d_core.evaluation.comparison import compare_result
from fewshot3d_core.evaluation.episodes import ALL_TARGETS, AnnotatedIndex, Episode, SupportEntry, Target
from fewshot3d_core.evaluation.error_sheet import ErrorSheet
from fewshot3d_core.evaluation.samples import Sample
from fewshot3d_core.evaluation.scores import ClassScores, summarize_scores
from fewshot3d_core.evaluation.settings import EvaluatorSettings
from fewshot3d_core.evaluation.timing import summarize_timing
from fewshot3d_core.model import FewShot3D
from fewshot3d_core.progress import progress_bar

_RANKING_MIN_SCORE = 0.01
"""Average precision needs the detections below the model's threshold too."""
_logger = logging.getLogger(__name__)


class Evaluator:
    """Accumulates scores, latencies and the worst errors. Each `evaluate_*` call adds one draw."""

    def __init__(self, root: Path, index: AnnotatedIndex, settings: EvaluatorSettings) -> None:
        self._root, self._index, self._settings = root, index, settings
        self.error_sheet = ErrorSheet()
        self._draws: list[dict[str, ClassScores]] = []
        self._frame_s: list[float] = []
        self._teach_s: list[float] = []
        self._refused: list[dict[str, str | None]] = []

    def evaluate_episode(self, model: FewShot3D, episode: Episode) -> None:
        """Teach the supports of `episode` to `model`, whose bank must be empty, and score its queries."""
        teach_s = sum(self._teach_support(model, support) for support in episode.supports)
        class_names = {support.class_name for support in episode.supports}
        first_frame_s = self._score_queries(model, class_names, episode.queries, episode.scores)
        self._teach_s.append((teach_s + first_frame_s) / len(episode.supports))

    def evaluate_bank(self, model: FewShot3D, frame_names: Sequence[str]) -> None:
        """Score the classes that are both in the bank of `model` and in the index, against every annotation."""
        bank_classes = {check_class_name(name) for name in model.class_names.values()}
        if not (class_names := bank_classes.intersection(self._index.classes)):
            raise ValueError(f"none of the bank's classes {sorted(bank_classes)} is in the 'classes' of index.json")
        if unscored := bank_classes - class_names:
            _logger.warning("Not scored, because they are not in the 'classes' of index.json: %r", sorted(unscored))
        self._score_queries(model, class_names, frame_names, ALL_TARGETS)

    def build_report(self, reference_s: float) -> dict[str, Any]:
        """Return all scores and latencies as JSON-compatible values. docs/evaluation.md lists the keys."""
        errors = [
            {"kind": e.kind, "class": e.class_name, "frame": e.frame_name, "severity": round(float(e.severity), 4)}
            for e in self.error_sheet.list_errors()
        ]
        timing = summarize_timing(self._frame_s, self._teach_s, reference_s)
        frame_count = len(self._frame_s) + len(self._draws)
        details = {"frame_count": frame_count, "refused": self._refused, "errors": errors}
        return summarize_scores(self._draws) | timing | details

    def read_sample(self, frame_name: str) -> Sample:
        return Sample(self._root, self._index, frame_name, self._settings)

    def _teach_support(self, model: FewShot3D, support: SupportEntry) -> float:
        """Return the duration of `add_support` in seconds. A refused support is recorded, and its class is scored."""
        sample = self.read_sample(str(support.frame))
        frame, prompt = sample.build_frame(), sample.build_prompt(support)
        start_s = time.perf_counter()
        try:
            model.add_support(support.class_name, frame, **prompt)
        except ValueError as error:
            self._refused.append({"class": support.class_name, "frame": support.frame, "error": str(error)})
            _logger.warning("The support of %r in frame %r was refused: %s", support.class_name, sample.name, error)
        return time.perf_counter() - start_s

    def _get_min_scores(self, model: FewShot3D, class_names: Collection[str]) -> dict[str, float]:
        """Return each class's threshold: that of the evaluator's settings, else the class's own, else the model's."""
        if self._settings.min_score is not None:
            return dict.fromkeys(class_names, self._settings.min_score)
        return dict.fromkeys(class_names, model.min_score) | {
            check_class_name(name): settings.min_score
            for name, settings in model.list_class_settings().items()
            if settings.min_score is not None
        }

    def _score_queries(
        self, model: FewShot3D, class_names: Collection[str], queries: Sequence[str], targets: Collection[Target]
    ) -> float:
        """Add one draw. Return the first frame's duration, which includes fitting and is not a frame latency."""
        settings = self._settings
        targets = [target for target in targets if not (settings.no_pose and target == "boxes")]
        min_scores = self._get_min_scores(model, class_names)
        ranking_min_score = min(_RANKING_MIN_SCORE, *min_scores.values())
        class_indices = {name: self._index.classes.index(name) for name in sorted(class_names)}
        scores = {name: ClassScores(min_scores[name], "masks" in targets) for name in class_indices}
        # Shuffled, so that no model gains from the similarity of consecutive frames.
        frame_names = np.random.default_rng(0).permutation(queries[:: settings.every]).tolist()
        durations_s = []
        with progress_bar(f"Evaluating draw {len(self._draws) + 1}", len(frame_names)) as advance:
            for frame_name in frame_names:
                sample = self.read_sample(frame_name)
                start_s = time.perf_counter()
                result = model(sample.build_frame(), min_score=ranking_min_score)
                durations_s.append(time.perf_counter() - start_s)
                for comparison in compare_result(result, sample, class_indices, targets):
                    scores[comparison.class_name].add_comparison(comparison)
                    if "masks" in targets or comparison.mask_overlaps or comparison.box_overlaps:
                        self.error_sheet.add_comparison(frame_name, comparison, min_scores[comparison.class_name])
                advance("")
        self._draws.append(scores)
        self._frame_s += durations_s[1:]
        return durations_s[0]
