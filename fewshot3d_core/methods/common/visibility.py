"""A spherical range image for free-space tests. The sensor is at the origin, with z up."""

import math

import torch
from torch import Tensor

_BIN_RAD = math.radians(1.5)
_AZIMUTH_BINS, _ELEVATION_BINS = round(2 * math.pi / _BIN_RAD) + 1, round(math.pi / _BIN_RAD) + 1


def compute_range_image(xyz: Tensor) -> Tensor:
    """Return the minimum range of points [M, 3] in each angular bin, or 0. Points at the origin are ignored."""
    bins, ranges = compute_range_bins(xyz)
    image = ranges.new_full((_AZIMUTH_BINS * _ELEVATION_BINS,), torch.inf)
    return image.scatter_reduce_(0, bins, ranges.masked_fill(ranges == 0, torch.inf), "amin").nan_to_num_(posinf=0)


def compute_range_bins(xyz: Tensor) -> tuple[Tensor, Tensor]:
    """Return the index into `compute_range_image` and the range of each of the points [..., 3]."""
    x, y, z = xyz.movedim(-1, 0).contiguous()
    radius = (x * x + y * y).sqrt()
    azimuth, elevation = (torch.atan2(y, x) + math.pi) / _BIN_RAD, (torch.atan2(z, radius) + math.pi / 2) / _BIN_RAD
    return elevation.long() * _AZIMUTH_BINS + azimuth.long(), (radius * radius + z * z).sqrt()
