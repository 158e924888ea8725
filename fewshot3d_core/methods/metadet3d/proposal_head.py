"""VoteNet's proposal head: from a cluster's features to a scored, oriented box."""

from dataclasses import dataclass
from math import pi

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor, nn

from fewshot3d_core.geometry.transforms import build_yaw_rotation
from fewshot3d_core.methods.common.pointnet_layers import shared_mlp
from fewshot3d_core.methods.prediction import Proposal

MAX_LOG_SIZE_RATIO = 3.0


@dataclass(frozen=True, eq=False)
class BoxPredictions:
    """The head's outputs for T clusters in each of B clouds, for C classes and H heading bins."""

    cluster_xyz: Tensor
    """[B, T, 3]"""
    anchors: Tensor
    """[B, C, 3] each class's mean longer side, shorter side and height."""
    objectness: Tensor
    """[B, T, 2] logits of background and object."""
    classes: Tensor
    """[B, T, 1 + C] logits; column 0 is an object of any other class."""
    center: Tensor
    """[B, T, 3]"""
    log_size_ratios: Tensor
    """[B, T, C, 3] of the box to each anchor."""
    heading_bins: Tensor
    """[B, T, H] logits. The bins cover pi radians, the period of a box."""
    heading_residuals: Tensor
    """[B, T, H] from each bin's center, in half bin widths."""

    def decode_scores(self) -> Tensor:
        """Return the products [B, T, C] of the objectness and class probabilities."""
        return self.objectness.softmax(-1)[..., 1:] * self.classes.softmax(-1)[..., 1:]

    def decode_sizes(self) -> Tensor:
        """Return the extents [B, T, C, 3]: the anchors times the clamped size ratios."""
        return self.anchors[:, None] * self.log_size_ratios.clamp(-MAX_LOG_SIZE_RATIO, MAX_LOG_SIZE_RATIO).exp()

    def decode_yaws(self) -> Tensor:
        """Return the yaw [B, T] of the longer side, from the most probable bin and its residual."""
        best_bin = self.heading_bins.argmax(-1, keepdim=True)
        return (best_bin + self.heading_residuals.gather(-1, best_bin) / 2)[..., 0] * pi / self.heading_bins.shape[-1]

    def to_proposals(self, yaw: float = 0.0) -> list[Proposal]:
        """Return every cluster's box for every class, rotated by `yaw`. Class c of cloud b has the index b * C + c."""
        decoded = self.decode_scores(), self.center, self.decode_sizes(), self.decode_yaws()
        scores, centers, sizes, yaws = (values.detach().cpu().numpy() for values in decoded)
        centers = centers @ build_yaw_rotation(yaw).T
        rotations = Rotation.from_rotvec(np.outer(yaws.astype(float) + yaw, [0, 0, 1])).as_matrix()
        rotations = rotations.reshape(*yaws.shape, 3, 3)
        return [
            Proposal(b * scores.shape[2] + c, score, centers[b, t], sizes[b, t, c], rotations[b, t])
            for (b, t, c), score in zip(np.ndindex(scores.shape), scores.ravel().tolist(), strict=True)
        ]


def encode_heading(yaw: Tensor, bins: int) -> tuple[Tensor, Tensor]:
    """Return the bin and the residual for which `BoxPredictions.decode_yaws` gives `yaw`, modulo pi."""
    position = yaw * bins / pi
    return position.round().long() % bins, 2 * (position - position.round())


class ProposalHead(nn.Module):
    """A shared MLP with one linear output layer for all box parameters."""

    def __init__(self, width: int, hidden_width: int, class_count: int, heading_bins: int) -> None:
        super().__init__()
        self.output_sizes = (2, 1 + class_count, 3, 3 * class_count, heading_bins, heading_bins)
        self.hidden = shared_mlp([width, hidden_width, hidden_width])
        self.output = nn.Linear(hidden_width, sum(self.output_sizes))
        with torch.no_grad():
            self.output.weight *= 0.1  # initial boxes are near the anchors, at their clusters' centers

    def forward(self, cluster_xyz: Tensor, features: Tensor, anchors: Tensor) -> BoxPredictions:
        """Predict the boxes of clusters [B, T, 3] with `features` [B, T, W], relative to `anchors` [B, C, 3]."""
        objectness, classes, offset, ratios, bins, residuals = (
            self.output(self.hidden(features)).float().split(self.output_sizes, -1)
        )
        center, ratios = cluster_xyz + offset, ratios.unflatten(-1, (-1, 3))
        return BoxPredictions(cluster_xyz, anchors, objectness, classes, center, ratios, bins, residuals)
