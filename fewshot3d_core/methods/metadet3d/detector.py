"""Meta-Det3D's detector (Yuan et al. 2022): VoteNet, run once for each class with that class's channel weights."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor, nn

from fewshot3d_core.geometry.grouping import gather_points
from fewshot3d_core.methods.common.pointnet_layers import LevelSettings
from fewshot3d_core.methods.metadet3d.proposal_head import BoxPredictions, ProposalHead
from fewshot3d_core.methods.metadet3d.voting import Clustering, Voting
from fewshot3d_core.settings import Settings


class GuidedSettings(Settings):
    kind: Literal["guided"] = "guided"
    width: PositiveInt = 256
    """The channel count of the encoder's features and re-weighting vectors."""
    clusters: LevelSettings = LevelSettings(centers=256, radius_m=0.3, neighbours=16, widths=(128, 128, 256))
    hidden: PositiveInt = 128
    heading_bins: PositiveInt = 6
    reweight_votes: bool = True
    reweight_proposals: bool = True
    fixed_classes: NonNegativeInt = 0
    """If positive, the class count of a plain VoteNet, which has no re-weighting and accepts no examples."""
    max_iou: float = Field(default=0.25, ge=0, le=1)

    @model_validator(mode="after")
    def _check_cluster_width(self) -> "GuidedSettings":
        if self.reweight_proposals and not self.fixed_classes and self.clusters.widths[-1] != self.width:
            raise ValueError(f"with reweight_proposals, clusters.widths must end in width={self.width}")
        return self

    def build(self) -> "GuidedDetector":
        return GuidedDetector(self)


@dataclass(frozen=True, eq=False)
class VoteNetOutput:
    """The outputs of P passes, ordered by cloud: P = B * K for K classes, or P = B with `fixed_classes`."""

    votes: Tensor
    """[P, M, 3] one for each seed."""
    center_indices: Tensor
    """[P, T] the index of the vote at each cluster's center."""
    predictions: BoxPredictions


class GuidedDetector(nn.Module):
    """Voting, clustering and the proposal head, with the features scaled by each class's re-weighting vector."""

    def __init__(self, settings: GuidedSettings) -> None:
        super().__init__()
        self.settings = settings
        self.voting = Voting(settings.width)
        self.clustering = Clustering(settings.width, settings.clusters)
        self.head = ProposalHead(
            settings.clusters.widths[-1], settings.hidden, settings.fixed_classes or 1, settings.heading_bins
        )

    def forward(self, xyz: Tensor, features: Tensor, vectors: Tensor, sizes: Tensor) -> VoteNetOutput:
        """Detect from seeds [B, M, 3], their features [B, M, W], class `vectors` [B, K, W] and `sizes` [B, K, 3]."""
        settings = self.settings
        if settings.fixed_classes:
            weights = features.new_ones(1)
        else:
            xyz, features = (values.repeat_interleave(vectors.shape[1], 0) for values in (xyz, features))
            weights, sizes = vectors.flatten(0, 1)[:, None].to(features.dtype), sizes.flatten(0, 1)[:, None]
        votes, features = self.voting(xyz, features * weights if settings.reweight_votes else features)
        centers, features = self.clustering(votes, features)
        features = features * weights if settings.reweight_proposals else features
        return VoteNetOutput(votes, centers, self.head(gather_points(votes, centers), features, sizes))

    def predict_boxes(self, xyz: Tensor, features: Tensor, vectors: Tensor, sizes: Tensor) -> BoxPredictions:
        """Run `forward` on one cloud; the arguments have no batch dimension."""
        return self(xyz[None], features[None], vectors[None], sizes[None]).predictions
