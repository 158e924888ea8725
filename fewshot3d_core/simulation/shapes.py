"""Procedural shapes and textures. A shape has arbitrary units and is scaled to the box of its instance."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw

from fewshot3d_core.simulation.config import Shape
from fewshot3d_core.simulation.depth_noise import sample_smooth_noise
from fewshot3d_core.simulation.mesh import TEXTURE_SIZE_PIXELS, Mesh

Rng = np.random.Generator


def sample_shape_mesh(shape: Shape, rng: Rng, texture_repeats: float = 1.0, contrast: float = 1.0) -> Mesh:
    """One random variant of a shape, with a random texture."""
    corners = _SHAPE_SAMPLERS[shape](rng).astype(np.float32)
    normalized_corners = (corners - corners.min(axis=(0, 1))) / np.ptp(corners, axis=(0, 1))
    # Planar texture mapping: each triangle is projected along the dominant axis of its normal.
    normal_axes = np.abs(
        np.cross(
            normalized_corners[:, 1] - normalized_corners[:, 0], normalized_corners[:, 2] - normalized_corners[:, 0]
        )
    ).argmax(axis=1)
    uvs = (
        np.take_along_axis(normalized_corners, np.array([[1, 2], [0, 2], [0, 1]])[normal_axes][:, None], axis=2)
        * texture_repeats
    )
    return Mesh(normalized_corners, uvs, np.zeros(len(normalized_corners), int), _sample_texture(rng, contrast)[None])


def _sample_texture(rng: Rng, contrast: float) -> np.ndarray:
    """A texture that blends two random colors by anisotropic smooth noise."""
    pattern = sample_smooth_noise(rng, (TEXTURE_SIZE_PIXELS, TEXTURE_SIZE_PIXELS), tuple(rng.choice([1, 3, 6, 16], 2)))
    blend = np.clip(0.5 + pattern * rng.choice([0.2, 5.0]), 0, 1)[..., None] * rng.uniform(0, contrast)
    background, foreground = rng.uniform(70, 235, (2, 1)) + rng.normal(0, 4 + 45 * contrast, (2, 3))
    return np.clip(background + (foreground - background) * blend, 0, 255).astype(np.uint8)


def sample_packaging_texture(rng: Rng) -> np.ndarray:
    """A texture of random rectangles, ellipses and text in five colors, which resembles printed packaging."""
    image_size = 2 * TEXTURE_SIZE_PIXELS
    colors = [tuple(color) for color in [*(255 * rng.beta(0.8, 0.6, (3, 3))).astype(int).tolist(), [235] * 3, [30] * 3]]
    image = Image.new("RGB", (image_size, image_size), colors[rng.choice([0, 0, 3])])
    draw = ImageDraw.Draw(image)
    for _ in range(rng.integers(1, 7)):
        corners = np.sort(rng.uniform(-0.2, 1.2, (2, 2)) * image_size, 0).ravel().tolist()
        (draw.ellipse if rng.random() < 0.4 else draw.rectangle)(corners, colors[rng.integers(4)])
    for size in rng.choice([7, 7, 10, 16, 28], rng.integers(2, 9)).tolist():
        word = bytes(rng.integers(65, 91, rng.integers(3, 12)).tolist()).decode()
        draw.text(
            tuple(rng.uniform(0, 0.8, 2) * [image_size / 2, image_size]), word, colors[rng.integers(5)], font_size=size
        )
    return np.asarray(image.reduce(2))[::-1]


def _loft_outline(outline: np.ndarray, scales: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """[F, 3, 3] corners of the surface through an outline [K, 2], scaled about zero at each height and capped."""
    scales, heights = np.r_[0, scales, 0], np.r_[heights[0], heights, heights[-1]]
    rings = np.dstack([outline * scales[:, None, None], np.tile(heights[:, None], len(outline))])
    next_vertices = np.roll(rings, -1, axis=1)
    triangles = (
        np.stack([rings[:-1], next_vertices[:-1], next_vertices[1:]], axis=2),
        np.stack([rings[:-1], next_vertices[1:], rings[1:]], axis=2),
    )
    return np.concatenate(triangles).reshape(-1, 3, 3)


def _build_polygon(side_count: int) -> np.ndarray:
    angles = (np.arange(side_count) + 0.5) * 2 * np.pi / side_count
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _build_cuboid(low: tuple[float, float, float], high: tuple[float, float, float]) -> np.ndarray:
    return (
        _loft_outline((np.sign(_build_polygon(4)) / 2), np.ones(2), np.array([-0.5, 0.5])) * np.subtract(high, low)
        + np.add(high, low) / 2
    )


def _sample_cylinder(rng: Rng) -> np.ndarray:
    return _loft_outline(_build_polygon(32), np.array([rng.choice([1.0, rng.uniform(0.7, 1)]), 1]), np.arange(2))


def _sample_ellipsoid(rng: Rng) -> np.ndarray:
    latitudes = np.linspace(-np.pi / 2, np.pi / 2, 17)
    return _loft_outline(_build_polygon(32), np.cos(latitudes), np.sin(latitudes))


def _sample_prism(rng: Rng) -> np.ndarray:
    outline = _build_polygon(int(rng.integers(3, 9)))
    return _loft_outline(
        outline * rng.uniform(0.6, 1, (len(outline), 1)), np.array([1, rng.uniform(0.7, 1)]), np.arange(2)
    )


def _sample_vase(rng: Rng) -> np.ndarray:
    """A surface of revolution whose radius decreases towards the top."""
    heights = np.linspace(0, 1, 16)
    radii = np.interp(
        heights,
        [0, rng.uniform(0.2, 0.6), rng.uniform(0.65, 0.9), 1],
        [rng.uniform(0.6, 1), 1, *[rng.uniform(0.25, 0.7)] * 2],
    )
    return _loft_outline(_build_polygon(24), radii, heights)


def _sample_bin(rng: Rng) -> np.ndarray:
    base_scale, inner_scale = rng.uniform(0.75, 1), rng.uniform(0.88, 0.96)
    return _loft_outline(
        _build_polygon(rng.choice([4, 24])),
        np.array([base_scale, 1, inner_scale, base_scale * inner_scale]),
        np.array([0, 1, 1, 0.08]),
    )


def _sample_rack(rng: Rng) -> np.ndarray:
    """Shelves, dividers and a back panel, with cuboids on the shelves."""
    shelf_heights, divider_offsets = np.linspace(0, 1, rng.integers(4, 8)), np.linspace(0, 1, rng.integers(2, 5))
    parts = [_build_cuboid((0, 0, 0), (0.04, 1, 1))]
    parts += [_build_cuboid((0, 0, z - 0.008), (1, 1, z + 0.008)) for z in shelf_heights]
    parts += [_build_cuboid((0, y - 0.01, 0), (1, y + 0.01, 1)) for y in divider_offsets]
    for z, y in zip(rng.choice(shelf_heights[:-1], 20), rng.uniform(0, 0.85, 20), strict=True):
        parts.append(
            _build_cuboid(
                (0, y, z),
                (rng.uniform(0.6, 0.95), y + rng.uniform(0.03, 0.15), z + shelf_heights[1] * rng.uniform(0.4, 0.85)),
            )
        )
    return np.concatenate(parts)


def _sample_steps(rng: Rng) -> np.ndarray:
    step_count = int(rng.integers(3, 7))
    return np.concatenate([_build_cuboid((0, 0, step), (step_count - step, 1, step + 1)) for step in range(step_count)])


_SHAPE_SAMPLERS: dict[Shape, Callable[[Rng], np.ndarray]] = {
    "cuboid": lambda rng: _build_cuboid((0, 0, 0), (1, 1, 1)),
    "cylinder": _sample_cylinder,
    "ellipsoid": _sample_ellipsoid,
    "prism": _sample_prism,
    "vase": _sample_vase,
    "bin": _sample_bin,
    "rack": _sample_rack,
    "steps": _sample_steps,
}
