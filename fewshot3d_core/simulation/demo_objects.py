"""The objects of the demo scene: solids, and procedural textures that map a position to a color."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fewshot3d_core.boxes import Box
from fewshot3d_core.simulation.solids import Cuboid, Cylinder, Solid, Sphere, Vector3

TABLE_HEIGHT_M = 0.75


@dataclass(frozen=True)
class DemoObject:
    """Solids and a texture in the object frame, whose origin is the center of the object's base."""

    name: str
    size: Vector3
    solids: tuple[Solid, ...]
    texture: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]  # x, y, z (N,) -> (N, 3) in 0..255
    position: Vector3
    yaw: float = 0.0

    @property
    def box(self) -> Box:
        return Box(center=np.add(self.position, [0, 0, self.size[2] / 2]), size=self.size, yaw=self.yaw)


def _composite_layers(base_color: Vector3, *layers: tuple[np.ndarray, Vector3]) -> np.ndarray:
    """[N, 3] `base_color`, overwritten in order by the color of each layer where its mask [N] is true."""
    color = np.tile(np.array(base_color, float), (len(layers[0][0]), 1))
    for mask, layer_color in layers:
        color[mask] = layer_color
    return color


def _compute_text_mask(u: np.ndarray, v: np.ndarray, line_height: float) -> np.ndarray:
    """[N] mask of dashed lines along `u`, `line_height` apart in `v`, that resemble text."""
    row = np.floor(v / line_height)
    return (v / line_height - row < 0.55) & (
        np.sin(u * 5 / line_height + row * 2.4) + np.sin(u * 1.7 / line_height) > -0.5
    )


def _compute_mug_color(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    radius, azimuth = np.hypot(x + 0.016, y), np.arctan2(y, x + 0.016)
    dots = (np.cos(azimuth * 8) * np.cos(z * 190) > 0.6) & (radius < 0.046) & (z < 0.088)
    return _composite_layers((205, 35, 40), (dots | (z > 0.099), (248, 244, 235)), (radius < 0.0445, (70, 40, 22)))


def _compute_cereal_box_color(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    bowl = np.hypot(x, (z - 0.1) * 1.15) < 0.062
    flakes = bowl & (z > 0.1) & (np.sin(x * 420) * np.sin(z * 380 + x * 90) > -0.2)
    title = (np.abs(z - 0.208) < 0.028) & (np.abs(x) < 0.078)
    return _composite_layers(
        (245, 195, 35),
        (bowl, (245, 245, 240)),
        (flakes, (200, 115, 30)),
        (title, (25, 70, 160)),
        (title & _compute_text_mask(x, z - 0.006, 0.026), (250, 250, 250)),
        (z < 0.028, (30, 130, 70)),
    )


def _compute_ball_color(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    seams = (np.abs(z - 0.06 - 0.3 * x) < 0.002) | (np.abs(y) < 0.002) | (np.abs(np.abs(x) - 0.036) < 0.0016)
    return _composite_layers(
        (235, 120, 30), (np.sin(x * 900) * np.sin(y * 900 + z * 900) > 0.5, (215, 100, 25)), (seams, (35, 25, 20))
    )


def _compute_can_color(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    azimuth = np.arctan2(y, x)
    band = np.abs(z - 0.07 - 0.012 * np.sin(2 * azimuth)) < 0.022
    return _composite_layers(
        (25, 150, 75),
        (band, (240, 240, 225)),
        (band & _compute_text_mask(azimuth * 0.04, z, 0.014), (20, 85, 45)),
        ((z > 0.133) | (z < 0.006), (195, 200, 205)),
        ((z > 0.133) & (np.hypot(x - 0.012, y * 1.6) < 0.013), (80, 85, 90)),
    )


def _compute_book_color(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    pages = (np.abs(z - 0.02) < 0.016) & (x > -0.074)
    return _composite_layers(
        (45, 60, 150),
        ((np.abs(x) < 0.052) & (np.abs(y - 0.05) < 0.03) & _compute_text_mask(x, y, 0.02), (235, 205, 110)),
        (np.abs(np.hypot(x, y + 0.04) - 0.03) < 0.006, (235, 205, 110)),
        (pages, (240, 235, 215)),
        (pages & (np.sin(z * 1500) > 0.6), (205, 198, 178)),
    )


def _compute_wood_color(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    grain = np.sin(y * 170 + 3 * np.sin(x * 5 + y * 23)) + np.sin(y * 41 + np.sin(x * 3))
    return np.outer(1 + 0.035 * grain, [196, 160, 118])


def _compute_room_color(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    joints = (x % 0.4 < 0.012) | (y % 0.4 < 0.012)
    return _composite_layers(
        (240, 238, 230),
        (z < 0.09, (255, 255, 255)),
        (z < 1e-3, (140, 145, 150)),
        ((z < 1e-3) & joints, (105, 108, 112)),
    )


_MUG_SOLIDS = (
    Cylinder((-0.016, 0, 0.0525), 0.045, 0.105, cap_depth=0.025),
    Cuboid((0.045, 0, 0.082), (0.032, 0.014, 0.01)),
    Cuboid((0.045, 0, 0.026), (0.032, 0.014, 0.01)),
    Cuboid((0.056, 0, 0.054), (0.01, 0.014, 0.06)),
)
_TABLE_SOLIDS = (
    Cuboid((0, 0, TABLE_HEIGHT_M - 0.02), (1.2, 0.8, 0.04)),
    *(Cuboid((x, y, 0.355), (0.05, 0.05, 0.71)) for x in (-0.54, 0.54) for y in (-0.34, 0.34)),
)
_ROOM_SOLIDS = (Cuboid((0, 0, -0.05), (10, 6, 0.1)), Cuboid((0, 1.25, 1.25), (10, 0.1, 2.5)))


def _build_cuboid_object(
    name: str, size: Vector3, texture: Callable[..., np.ndarray], x: float, y: float, yaw: float
) -> DemoObject:
    return DemoObject(name, size, (Cuboid((0, 0, size[2] / 2), size),), texture, (x, y, TABLE_HEIGHT_M), yaw)


DEMO_OBJECTS = (
    DemoObject("mug", (0.122, 0.09, 0.105), _MUG_SOLIDS, _compute_mug_color, (0, 0, TABLE_HEIGHT_M), -0.3),
    _build_cuboid_object("cereal box", (0.19, 0.065, 0.27), _compute_cereal_box_color, -0.23, 0.2, 0.35),
    DemoObject(
        "ball", (0.12, 0.12, 0.12), (Sphere((0, 0, 0.06), 0.06),), _compute_ball_color, (0.19, 0.21, TABLE_HEIGHT_M)
    ),
    DemoObject(
        "can",
        (0.076, 0.076, 0.14),
        (Cylinder((0, 0, 0.07), 0.038, 0.14),),
        _compute_can_color,
        (-0.25, -0.08, TABLE_HEIGHT_M),
    ),
    _build_cuboid_object("book", (0.15, 0.21, 0.04), _compute_book_color, 0.26, -0.05, -0.4),
)
BACKGROUND_OBJECTS = (
    DemoObject("table", (1.2, 0.8, TABLE_HEIGHT_M), _TABLE_SOLIDS, _compute_wood_color, (0, 0, 0)),
    DemoObject("room", (10, 6, 2.5), _ROOM_SOLIDS, _compute_room_color, (0, 0, 0)),
)
