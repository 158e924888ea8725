"""Few-shot segmentation of blocks, evaluated as in attMPTI (section 4.1) but with label-blind sampling."""

from collections.abc import Sequence
from itertools import combinations
from typing import Literal

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from fewshot3d_core.datasets.scene import UNLABELED
from fewshot3d_core.evaluation.metrics import IouCounter
from fewshot3d_core.methods.attmpti.encoder import AttMptiEncoder
from fewshot3d_core.methods.attmpti.method import AttMptiMethod
from fewshot3d_core.network import Network
from fewshot3d_core.progress import progress_bar
from fewshot3d_core.training.attmpti.block_dataset import BlockDataset, BlockSettings, Episode, open_blocks
from fewshot3d_core.training.task import EvaluationSettings


class EpisodeEvaluation(BlockSettings, EvaluationSettings):
    kind: Literal["episodes"] = "episodes"
    ways: PositiveInt = 2
    shots: PositiveInt = 1
    episodes: PositiveInt = 100
    """For each combination of novel classes. They do not depend on the model or its seed."""

    def measure(self, network: Network) -> dict[str, float]:
        """Return the mIoU, and each novel class's IoU under its name."""
        blocks = open_blocks(self, get_block_encoder(network).settings.block_m, "evaluate")
        # The rarest class of an episode is sampled first.
        classes = sorted(blocks.class_names, key=lambda label: len(blocks.indices_by_class[label]))
        if len(classes) < self.ways:
            raise ValueError(f"ways={self.ways} exceeds the number of novel classes, {len(classes)}")
        counter = evaluate_episodes(network, blocks, list(combinations(classes, self.ways)) * self.episodes, self.shots)
        class_ious = {name: float(counter.iou()[label]) for label, name in blocks.class_names.items()}
        return {"mIoU": counter.mean_iou(classes)} | class_ious


def evaluate_episodes(
    network: Network, blocks: BlockDataset, class_sets: Sequence[Sequence[int]], shots: int
) -> IouCounter:
    """Accumulate the IoU of one episode for each set of classes. The counter's last label is the background."""
    background, encoder = max(blocks.class_names) + 1, get_block_encoder(network)
    counter, device = IouCounter(background + 1), next(network.parameters()).device
    with progress_bar("Episodes", len(class_sets)) as advance:
        for index, classes in enumerate(class_sets):
            episode = blocks.sample_episode(classes, shots, encoder.settings.block_points, np.random.default_rng(index))
            predicted = compute_episode_logits(network, Episode(*(x.to(device) for x in episode))).argmax(1).cpu()
            labels = np.array([background, *classes, UNLABELED])
            counter.add(labels[predicted.numpy()], labels[episode.query_labels.flatten().numpy()])
            advance(f"mIoU {100 * counter.mean_iou(blocks.class_names):.1f}")
    return counter


def compute_episode_logits(network: Network, episode: Episode) -> Tensor:
    """Return the logits [Q * N, 1 + ways] of the points of the Q query blocks.

    The first `ways` blocks share one graph, as in the paper. Each empty block has its own, as in a whole frame.
    """
    if not isinstance(network.method, AttMptiMethod):
        raise ValueError("episodes of blocks need a segmenter of kind mpti, protonet or finetuning")
    features = get_block_encoder(network)(torch.cat([episode.supports, episode.queries]))
    supports, queries = features.split([len(episode.supports), len(episode.queries)])
    groups = [supports[episode.support_labels == label] for label in range(len(episode.classes) + 1)]
    with torch.autocast(features.device.type, enabled=False):
        classifier, ways = network.method.segmenter.fit_classifier(groups), len(episode.classes)
        return torch.cat([classifier(points) for points in (queries[:ways].flatten(0, 1), *queries[ways:])])


def get_block_encoder(network: Network) -> AttMptiEncoder:
    """Return the network's encoder, or raise ValueError if it is not attMPTI's."""
    if not isinstance(network.encoder, AttMptiEncoder):
        raise ValueError(f"blocks need an encoder of kind attmpti, not {network.config.encoder.kind}")
    return network.encoder
