"""Mean average precision of Meta-Det3D and its VoteNet baselines, by the paper's protocol."""

from typing import Literal

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from fewshot3d_core.boxes import Box
from fewshot3d_core.datasets.dataset import Dataset, DatasetConfig, open_dataset
from fewshot3d_core.evaluation.metrics import BoxMatcher
from fewshot3d_core.methods.metadet3d.detector import GuidedDetector
from fewshot3d_core.methods.metadet3d.encoder import PointNetEncoder
from fewshot3d_core.methods.metadet3d.method import MetaDet3DMethod
from fewshot3d_core.network import Network
from fewshot3d_core.postprocessing import select_proposals
from fewshot3d_core.progress import progress_bar
from fewshot3d_core.training.metadet3d.box_dataset import BoxScene, ClassGroup, ObjectCropPool, get_group_labels
from fewshot3d_core.training.task import EvaluationSettings

MIN_SCORE = 0.005


class DetectionEvaluation(EvaluationSettings):
    kind: Literal["detection"] = "detection"
    supports: DatasetConfig
    queries: DatasetConfig
    classes: ClassGroup = "novel"
    shots: PositiveInt = 10
    seed: NonNegativeInt = 0
    """With `shots`, it selects the examples, which are those of a fine-tuning phase with the same two values."""
    every: PositiveInt = 1
    """Score every nth query scene."""

    def measure(self, network: Network) -> dict[str, float]:
        """Return mAP25, mAP50, and each class's AP at IoU 0.25 under its name."""
        return DetectionEvaluator(self, network).compute_metrics()


def get_detection_modules(network: Network) -> tuple[PointNetEncoder, GuidedDetector]:
    """Return the network's encoder and detector, or raise ValueError if they are not a consistent Meta-Det3D."""
    if not isinstance(method := network.method, MetaDet3DMethod):
        raise ValueError("this task needs a model with a pointnet encoder and a guided detector, such as metadet3d")
    encoder, detector = method.encoder.settings, method.detector.settings
    if encoder.width != detector.width:
        raise ValueError(f"encoder.width={encoder.width} must equal detector.width={detector.width}")
    if (encoder.reweighting is None) != bool(detector.fixed_classes):
        raise ValueError("exactly one of encoder.reweighting and detector.fixed_classes must be set")
    return method.encoder, method.detector


def get_fixed_labels(detector: GuidedDetector, dataset: Dataset) -> list[int]:
    """Return the data set's label of each class of a VoteNet baseline, or [] for Meta-Det3D."""
    count, labels = detector.settings.fixed_classes, get_group_labels(dataset, "all")
    if count not in (0, len(labels)):
        raise ValueError(f"detector.fixed_classes={count}, but the data has {len(labels)} base and novel classes")
    return labels[:count]


class DetectionEvaluator:
    """Reads the support examples once, and evaluates the network's current weights on each call."""

    def __init__(self, settings: DetectionEvaluation, network: Network) -> None:
        self.settings = settings
        self.encoder, self.detector = get_detection_modules(network)
        supports, self.queries = open_dataset(settings.supports, "finetune"), open_dataset(settings.queries, "evaluate")
        if supports.classes != self.queries.classes:
            raise ValueError("supports and queries must be of one data set: their classes differ")
        self.scored_labels = get_group_labels(supports, settings.classes)
        if not self.scored_labels:
            raise ValueError(f"the supports' data has no {settings.classes} classes")
        self.pool = ObjectCropPool(
            supports, self.scored_labels, settings.shots, settings.seed, self.encoder.settings, False
        )
        self.labels = get_fixed_labels(self.detector, supports) or list(self.pool.crops)

    @torch.no_grad()
    def compute_metrics(self) -> dict[str, float]:
        """Return the metrics of `DetectionEvaluation.measure`."""
        settings, matcher = self.encoder.settings, BoxMatcher()
        vectors, sizes = self._encode_classes()
        indices = range(0, len(self.queries), self.settings.every)
        with progress_bar("Detecting", len(indices)) as advance:
            for index in indices:
                scene = BoxScene.from_scene(self.queries[index], settings.points, settings.face_scene)
                xyz = self._to_tensor(scene.xyz)
                seeds, features = self.encoder(xyz[None])
                boxes = self.detector.predict_boxes(xyz[seeds[0]], features[0], vectors, sizes)
                proposals = select_proposals(boxes.to_proposals(), MIN_SCORE, self.detector.settings.max_iou)
                matcher.add(
                    [(self.labels[proposal.class_index], proposal.score, proposal.box) for proposal in proposals],
                    [
                        (label, Box(box[:3], box[3:6], box[6]))
                        for label, box in zip(scene.box_labels, scene.boxes, strict=True)
                    ],
                )
                advance("")
        metrics = {
            f"mAP{percent}": matcher.mean_average_precision(percent / 100, self.scored_labels) for percent in (25, 50)
        }
        precisions = matcher.average_precision(0.25)
        return metrics | {
            self.queries.classes[label]: precisions[label] for label in self.scored_labels if label in precisions
        }

    def _encode_classes(self) -> tuple[Tensor, Tensor]:
        """Return each class's mean re-weighting vector [K, W] and size [K, 3]."""
        reweighting = self.encoder.settings.reweighting
        if reweighting is None:
            sizes = self._to_tensor(self.pool.compute_mean_sizes(self.labels))
            return sizes.new_ones(len(sizes), self.encoder.settings.width), sizes
        vectors, mean_sizes = [], []
        for label in self.labels:
            examples = self.pool.select_examples(label, self.settings.shots, self.settings.seed)
            xyz = self._to_tensor(np.stack([np.resize(crop.xyz, (reweighting.points, 3)) for crop in examples]))
            sizes = self._to_tensor(np.stack([crop.size for crop in examples]))
            vectors.append(self.encoder.compute_reweighting_vectors(xyz, sizes).mean(0))
            mean_sizes.append(sizes.mean(0))
        return torch.stack(vectors), torch.stack(mean_sizes)

    def _to_tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(next(self.encoder.parameters()).device)
