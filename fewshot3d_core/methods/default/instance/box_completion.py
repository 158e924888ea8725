"""Extends the box of an object's visible points over its hidden parts, with the taught size as a prior."""

from itertools import permutations

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewshot3d_core.methods.default.instance.box_orientation import Boxes

_PERMUTATIONS = torch.tensor(list(permutations(range(3))))
_MIN_SIZE_M = 0.008
_AXIS_FEATURE_COUNT = 10


class BoxCompletion(nn.Module):
    """One small network for all three axes says how far the box grows towards the camera, and away from it."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(2 * _AXIS_FEATURE_COUNT, 48), nn.SiLU(), nn.Linear(48, 48), nn.SiLU(), nn.Linear(48, 2)
        )

    def forward(self, visible: Boxes, points: Tensor, normals: Tensor, prior_size_m: Tensor) -> Boxes:
        """All is in an upright frame with the camera at its origin. `prior_size_m` [S, 3] is 0 for no prior."""
        cosines = (functional.normalize(visible.center)[:, None] @ visible.rotation)[:, 0]
        away = visible.rotation * torch.where(cosines < 0, -1, 1)[:, None]
        size = visible.size + _MIN_SIZE_M
        scale = size.amax(1, keepdim=True)
        along, facing = (points - visible.center[:, None]) @ away / size[:, None], normals @ away

        # Give each axis the prior's side that fits it. A side along the line of sight may be mostly hidden.
        has_prior, options = (
            prior_size_m[:, :1].sign(),
            prior_size_m.clamp_min(_MIN_SIZE_M)[:, _PERMUTATIONS.to(size.device)],
        )
        excess = (size[:, None] / options).log()
        costs = (2 * excess.relu() + (-excess).relu() * (1 - 0.7 * cosines.abs()[:, None])).square().sum(2)
        prior = options[torch.arange(len(size)), costs.argmin(1)]
        shape = [2 * size / scale - 1, 2 * cosines.abs() - 1, away[:, 2], 3 * along.mean(1), 6 * along.std(1) - 1.5]
        surface = [facing.mean(1), facing.std(1), 5 * (facing * along).mean(1)]
        priors = [has_prior.expand_as(size), has_prior * (3 * (prior - size) / scale).clamp(-2, 4)]
        features = torch.stack([*shape, *surface, *priors], 2)
        features = torch.cat([features, (features.sum(1, keepdim=True) - features) / 2], 2)

        near, far = (functional.softplus(self.layers(features) - 2) * scale[..., None] / 2).unbind(2)
        center = visible.center + (away @ (far - near)[..., None])[..., 0] / 2
        return Boxes(center, (visible.size + near + far).clamp_min(_MIN_SIZE_M), visible.rotation)
