"""Random scaling, flipping and rotation of a cloud and its boxes."""

from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from fewshot3d_core.methods.metadet3d.preprocessing import rotate_about_z
from fewshot3d_core.settings import Settings

ScaleRange = tuple[PositiveFloat, PositiveFloat]


def sample_log_uniform(bounds: ScaleRange, rng: np.random.Generator) -> float:
    """Return a log-uniform sample between the two `bounds`."""
    low, high = np.log(sorted(bounds))
    return float(np.exp(rng.uniform(low, high)))


class BoxAugmentation(Settings):
    """The defaults are Meta-Det3D's."""

    scale: ScaleRange = (0.8, 1.2)
    rotation_deg: NonNegativeFloat = 3.0
    flips: tuple[Literal["x", "y"], ...] = ("x",)
    episode_width: ScaleRange = (1.0, 1.0)
    episode_height: ScaleRange = (1.0, 1.0)
    """With `episode_width`, the range of a scale that a scene shares with its examples."""

    def sample_episode_scale(self, rng: np.random.Generator) -> np.ndarray:
        """Return one episode's scale factors [3]. Those of x and y are equal, so that rotated boxes are not sheared."""
        width = sample_log_uniform(self.episode_width, rng)
        return np.array([width, width, sample_log_uniform(self.episode_height, rng)], np.float32)

    def apply(
        self, xyz: np.ndarray, boxes: np.ndarray, episode_scale: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return augmented copies of points [N, 3] and `box_to_array` boxes [G, 7]. The floor stays at z = 0."""
        factors = episode_scale * np.float32(sample_log_uniform(self.scale, rng))
        signs = np.array([-1 if axis in self.flips and rng.random() < 0.5 else 1 for axis in "xyz"], np.float32)
        yaw = np.radians(rng.uniform(-self.rotation_deg, self.rotation_deg))
        centers = rotate_about_z(boxes[:, :3] * factors * signs, yaw)
        yaws = boxes[:, 6:] * signs.prod() + np.float32(yaw)
        return rotate_about_z(xyz * (factors * signs), yaw), np.hstack([centers, boxes[:, 3:6] * factors, yaws])
