"""The calibrated probability that a proposal is a taught object: a logistic model of a few similarities."""

import torch
from torch import Tensor, nn

from fewshot3d_core.methods.default.instance.descriptors import Descriptors

_MIN_QUALITY_FACTOR = 0.3
"""The least factor on a proposal's odds. On real frames, a whole object can get a low quality."""


class Matcher(nn.Module):
    """A deeper model fits simulated pairs better and real ones worse."""

    def __init__(self) -> None:
        super().__init__()
        self.colored, self.plain = nn.Linear(8, 1), nn.Linear(6, 1)

    def forward(
        self, queries: Descriptors, quality_logits: Tensor, examples: Descriptors, offsets: tuple[float, float] = (0, 0)
    ) -> Tensor:
        """Logits [N, E]. A pair of which either has no color is compared by size and shape alone.

        `offsets` are added to the logits of pairs with color and of pairs without.
        """
        # A proposal that is too small may be occluded, so that has its own weights. The least extent is mostly noise.
        excess = queries.log_extents.T[1:, :, None] - examples.log_extents.T[1:, None]
        curvature = (queries.curvature.T[:, :, None] - examples.curvature.T[:, None]).abs()
        geometry = [*excess.relu(), *(-excess).relu(), curvature[:2].sum(0), curvature[2]]
        similarities = [queries.appearance @ examples.appearance.T, queries.histogram @ examples.histogram.T]
        features = torch.stack([*geometry, *similarities])
        colored, plain = (
            torch.tensordot(layer.weight[0], features[: layer.in_features], 1) + (layer.bias + offset)
            for layer, offset in zip((self.colored, self.plain), offsets, strict=True)
        )
        quality = _MIN_QUALITY_FACTOR + (1 - _MIN_QUALITY_FACTOR) * quality_logits.sigmoid()
        return torch.where(queries.has_color[:, None] & examples.has_color, colored, plain) + quality.log()[:, None]
