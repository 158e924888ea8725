"""Meta-Det3D's encoder: VoteNet's PointNet++ backbone for frames, and the re-weighting module for examples."""

from dataclasses import dataclass
from typing import Literal, cast

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from fewshot3d_core.frame import Frame
from fewshot3d_core.geometry.grouping import gather_points
from fewshot3d_core.geometry.sampling import sample_farthest_points
from fewshot3d_core.geometry.transforms import transform_points
from fewshot3d_core.methods.common.box_arrays import box_to_array
from fewshot3d_core.methods.common.pointnet_layers import (
    LevelSettings,
    SetAbstraction,
    interpolate_features,
    shared_mlp,
)
from fewshot3d_core.methods.metadet3d.preprocessing import (
    CROP_MARGIN_M,
    compute_facing_yaw,
    estimate_floor_z,
    rotate_about_z,
    sample_indices,
    transform_to_box_frame,
)
from fewshot3d_core.methods.metadet3d.reweighting import Reweighting, ReweightingSettings
from fewshot3d_core.methods.support import SupportExample
from fewshot3d_core.settings import Settings

MAX_DISTANCE_M = 200.0
"""Points farther from a cloud's median are dropped, since outliers reduce the float32 precision of all distances."""


class PointNetSettings(Settings):
    kind: Literal["pointnet"] = "pointnet"
    points: PositiveInt = 20000
    levels: tuple[LevelSettings, ...] = Field(
        default=(
            LevelSettings(centers=2048, radius_m=0.2, neighbours=64, widths=(64, 64, 128)),
            LevelSettings(centers=1024, radius_m=0.4, neighbours=32, widths=(128, 128, 256)),
            LevelSettings(centers=512, radius_m=0.8, neighbours=16, widths=(128, 128, 256)),
            LevelSettings(centers=256, radius_m=1.2, neighbours=16, widths=(128, 128, 256)),
        ),
        min_length=3,
    )
    """The centers of the second level are the seeds."""
    width: PositiveInt = 256
    reweighting: ReweightingSettings | None = ReweightingSettings()
    """None in the VoteNet baselines."""
    face_scene: bool = True
    """Rotate each cloud so that its centroid is on the y axis. False for fused scans, which have no viewpoint."""

    def build(self) -> "PointNetEncoder":
        return PointNetEncoder(self)


@dataclass(frozen=True, eq=False)
class Seeds:
    """The M seed points of a frame."""

    xyz: Tensor
    """[M, 3] in the aligned frame."""
    features: Tensor
    """[M, W]; they are not invariant to rotation."""
    yaw: float
    """The rotation from the aligned frame to the one in which the features were computed."""


class PointNetEncoder(nn.Module):
    """Set abstraction and feature propagation layers. The only input feature is the height above the floor."""

    def __init__(self, settings: PointNetSettings) -> None:
        super().__init__()
        self.settings = settings
        width, widths = settings.width, [1, *(level.widths[-1] for level in settings.levels)]
        self.levels = nn.ModuleList(map(SetAbstraction, widths, settings.levels))
        self.upsampling = nn.ModuleList(
            shared_mlp([skip_width + (width if index else widths[-1]), width, width])
            for index, skip_width in enumerate(reversed(widths[2:-1]))
        )
        self.reweighting = None if settings.reweighting is None else Reweighting(settings.reweighting, width)

    def forward(self, xyz: Tensor) -> tuple[Tensor, Tensor]:
        """Return the seeds' indices [B, M] and features [B, M, W], for shuffled points [B, N, 3] (floor at z=0)."""
        centers = sample_farthest_points(xyz, min(self.settings.levels[0].centers, xyz.shape[1]))
        first, *others = cast(list[SetAbstraction], self.levels)
        levels = [(gather_points(xyz, centers), first(xyz, xyz[..., 2:], centers))]
        for level in others:
            levels.append(level.downsample(*levels[-1]))
        xyz, features = levels.pop()
        for mlp in self.upsampling:
            finer_xyz, skip_features = levels.pop()
            xyz, features = (
                finer_xyz,
                mlp(torch.cat([interpolate_features(finer_xyz, xyz, features), skip_features], -1)),
            )
        return centers[:, : xyz.shape[1]], features

    def compute_reweighting_vectors(self, objects: Tensor, sizes: Tensor) -> Tensor:
        """Return the vectors [B, W] of object points [B, N, 3] with `sizes` [B, 3]; ones if `reweighting` is None."""
        if self.reweighting is None:
            return sizes.new_ones(len(sizes), self.settings.width)
        return self.reweighting(objects, sizes)

    def encode(self, frame: Frame) -> Seeds:
        """Sample `settings.points` of an aligned frame, and return their seeds."""
        xyz = _sample_points(frame, frame.valid, self.settings.points)
        yaw = compute_facing_yaw(xyz) if self.settings.face_scene else 0.0
        cloud = rotate_about_z(xyz, yaw)
        cloud[:, 2] -= estimate_floor_z(xyz)
        seeds, features = self(self._to_batch(cloud))
        return Seeds(gather_points(self._to_batch(xyz), seeds)[0], features[0], yaw)

    def encode_support(self, example: SupportExample) -> Tensor:
        """Return the re-weighting vector [W] of an example with an upright box."""
        frame, box_array = example.frame, box_to_array(example.box)
        count = 1 if self.settings.reweighting is None else self.settings.reweighting.points
        mask = example.mask | example.box.contains(frame.posed_xyz(), CROP_MARGIN_M)
        cloud = transform_to_box_frame(_sample_points(frame, mask, count), box_array)
        cloud[:, 2] -= estimate_floor_z(_sample_points(frame, frame.valid, self.settings.points))
        vector = self.compute_reweighting_vectors(
            self._to_batch(np.resize(cloud, (count, 3))), self._to_batch(box_array[3:6])
        )
        return vector[0]

    def _to_batch(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values)[None].to(next(self.parameters()).device)


def _sample_points(frame: Frame, mask: np.ndarray, count: int) -> np.ndarray:
    """Return a deterministic, shuffled sample [<= count, 3] of the points in `mask`, in the aligned frame."""
    assert frame.pose is not None
    indices = np.flatnonzero(mask)
    sample = indices[sample_indices(len(indices), min(count, len(indices)), np.random.default_rng(0))]
    xyz = frame.xyz.reshape(-1, 3)[sample]
    median_point = xyz[np.abs(xyz - np.median(xyz, 0)).max(1).argmin()]
    return transform_points(frame.pose, xyz[np.abs(xyz - median_point).max(1) <= MAX_DISTANCE_M])
