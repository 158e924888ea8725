"""A pool of distinct objects, many of them look-alikes of each other."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from fewshot3d_core.simulation.tabletop.primitives import Primitives, Shape
from fewshot3d_core.simulation.tabletop.shapes import sample_shape
from fewshot3d_core.simulation.tabletop.textures import Photos, sample_palette, sample_texture


@dataclass(frozen=True, eq=False)
class Asset:
    shape: Shape
    palette: np.ndarray
    texture: np.ndarray
    specularity: float
    shape_id: int
    """Shared by assets that a sensor without color cannot tell apart."""
    appearance_id: int
    """Shared by assets that a photograph cannot tell apart."""


def sample_assets(rng: Generator, photos: Photos, count: int) -> list[Asset]:
    """Half of the assets differ from another in color, label, hue, size or shape alone."""
    assets: list[Asset] = []
    while len(assets) < count:
        (shape, plain_probability), palette, index = sample_shape(rng), sample_palette(rng), len(assets)
        shape = shape.scale_by(rng.uniform(1.2, 2.0)) if rng.random() < 0.07 else shape
        texture = sample_texture(rng, palette, photos, plain_probability)
        assets.append(base := Asset(shape, palette, texture, rng.random() ** 2, index, index))
        for change in rng.choice(["color", "label", "hue", "size", "shape"], rng.integers(0, 3), replace=False):
            index, palette = len(assets), sample_palette(rng)
            if change == "size":
                factor = rng.uniform(1.2, 1.6) ** rng.choice([-1, 1])
                assets.append(replace(base, shape=shape.scale_by(factor), shape_id=index))
            elif change == "shape":
                assets.append(replace(base, shape=sample_shape(rng)[0], shape_id=index, appearance_id=index))
            elif change == "hue" and np.ptp(base.texture.mean((0, 1))) > 60:
                angle = rng.uniform(0.35, 0.9) * rng.choice([-1, 1])
                rotation = Rotation.from_rotvec(np.full(3, angle / 3**0.5)).as_matrix().astype(np.float32)
                palette, texture = (base.palette @ rotation).clip(0, 1), (base.texture @ rotation).clip(0, 255)
                assets.append(replace(base, palette=palette, texture=texture.astype(np.uint8), appearance_id=index))
            else:
                if change == "label":
                    palette[0] = base.palette[0]
                texture = sample_texture(rng, palette, photos, plain_probability * (change != "label"))
                assets.append(replace(base, palette=palette, texture=texture, appearance_id=index))
    return assets[:count]


def place_shape(
    shape: Shape, rotation: np.ndarray, translation: np.ndarray, palette: np.ndarray, texture_index: int
) -> Primitives:
    """The shape's primitives at a pose, as matte background with a wrapped texture."""
    count = len(shape.centers)
    return Primitives(
        center=shape.centers @ rotation.T + translation,
        to_local=shape.inverse_axes @ rotation.T,
        quadric=shape.quadrics,
        opening=shape.openings,
        instance=np.zeros(count),
        texture_index=np.full(count, texture_index),
        color=np.where(shape.color_indices[:, None] < 0, -1.0, palette[shape.color_indices]),
        specularity=np.zeros(count),
        has_depth=np.ones(count),
        tile_counts=np.zeros((count, 3)),
    )
