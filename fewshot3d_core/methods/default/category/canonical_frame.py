"""Object-centered axes in which the sensor is always in one octant of the plane, which normalizes the viewpoint."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fewshot3d_core.methods.default.category.detector_input import build_upright_axes


class CanonicalFrame(NamedTuple):
    """For each of P clusters, axes along its faces in which the sensor lies towards -x and, mostly, -y."""

    origin: Tensor
    """[P, 3] in units."""
    axes: Tensor
    """[P, 3, 3] as columns; x may be mirrored."""
    yaws: Tensor
    """[P] of the x axis before mirroring."""

    @classmethod
    def from_yaws(cls, origin: Tensor, yaws: Tensor) -> "CanonicalFrame":
        """Build the frames of objects at `origin` [P, 3] whose `yaws` [P] are known modulo 90 degrees."""
        view = torch.atan2(origin[:, 1], origin[:, 0])
        yaw_offset = (yaws - view + math.pi / 4) % (math.pi / 2) - math.pi / 4
        forward, mirror = (
            view + yaw_offset,
            functional.pad(1.0 - 2 * (yaw_offset[:, None, None] < 0), (0, 2), value=1.0),
        )
        return cls(
            origin, build_upright_axes(torch.stack([forward.cos(), forward.sin()], 1)) * mirror, forward - math.pi / 2
        )

    def rotate_to_local(self, vectors: Tensor) -> Tensor:
        """Rotate `vectors` [P, N, 3] from the gravity-aligned frame into the canonical frames."""
        return torch.bmm(vectors, self.axes)

    def to_local(self, xyz: Tensor) -> Tensor:
        """Transform `xyz` [P, N, 3] from the gravity-aligned frame into the canonical frames."""
        return self.rotate_to_local(xyz - self.origin[:, None])

    def to_aligned(self, xyz: Tensor) -> Tensor:
        """Invert `to_local`."""
        return torch.baddbmm(self.origin[:, None], xyz, self.axes.mT)
