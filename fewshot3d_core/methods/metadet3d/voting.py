"""Hough voting: each seed predicts its object's center, and the votes are grouped into clusters."""

from torch import Tensor, nn
from torch.nn import functional

from fewshot3d_core.geometry.sampling import sample_farthest_points
from fewshot3d_core.methods.common.pointnet_layers import LevelSettings, SetAbstraction, shared_mlp


class Voting(nn.Module):
    """VoteNet's voting module, which predicts an offset and a feature residual for each seed."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden = shared_mlp([width, width, width])
        self.offset = nn.Linear(width, 3)
        self.feature_residual = nn.Linear(width, width)

    def forward(self, xyz: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """For seeds [B, M, 3] with features [B, M, W], return the votes [B, M, 3] and their unit features [B, M, W]."""
        hidden = self.hidden(features)
        return xyz + self.offset(hidden), functional.normalize(features + self.feature_residual(hidden), dim=-1)


class Clustering(nn.Module):
    """Farthest point sampling of the votes, and a set abstraction around each sampled vote."""

    def __init__(self, width: int, settings: LevelSettings) -> None:
        super().__init__()
        self.cluster_count = settings.centers
        self.pointnet = SetAbstraction(width, settings)

    def forward(self, votes: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """For votes [B, M, 3] with features [B, M, W], return the centers' indices [B, T] and features [B, T, C]."""
        centers = sample_farthest_points(votes, min(self.cluster_count, votes.shape[1]))
        # Scale the unit vectors to unit variance, the magnitude of the normalized offsets.
        return centers, self.pointnet(votes, features * features.shape[-1] ** 0.5, centers)
