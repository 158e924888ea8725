"""What surrounds the objects: a table at z = 0, a room, a bin or shelf, a hand, and the camera."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from fewshot3d_core.geometry.transforms import build_yaw_rotation
from fewshot3d_core.simulation.tabletop.primitives import (
    CUBOID,
    CYLINDER,
    ELLIPSOID,
    OPEN_TOP,
    Z_TO_X,
    Z_TO_Y,
    Part,
    Shape,
    sample_log_uniform,
)


class Environment(NamedTuple):
    shape: Shape
    half_area_m: np.ndarray
    """[2] of the rectangle around the origin that holds the objects."""
    camera_pose: np.ndarray
    """[4, 4] from the optical frame to the scene's."""


def sample_environment(rng: Generator) -> Environment:
    table, floor_z = rng.uniform(0.3, 1.0, 2), -0.041 if rng.random() < 0.15 else -rng.uniform(0.3, 0.9)
    table_quadric = CUBOID if rng.random() < 0.8 else CYLINDER
    parts = [
        Part((0, 0, -0.02), (*table, 0.02), table_quadric, rotation=build_yaw_rotation(rng.uniform(0, 7))),
        Part((0, 0, floor_z), (8, 8, 0.02), CUBOID),
        Part((0, rng.uniform(0.5, 3), 0), (8, 0.02, 4), CUBOID, rotation=build_yaw_rotation(rng.uniform(-0.6, 0.6))),
    ]
    for _ in range(rng.integers(0, 5)):  # furniture, boards and legs
        half_size = sample_log_uniform(rng, [0.02, 0.015, 0.4], [0.9, 0.4, 0.9])
        center = (rng.uniform(-1.5, 1.5), rng.uniform(0.5, 1.6) + half_size[1], rng.uniform(-0.7, 0.2))
        rotation = build_yaw_rotation(rng.uniform(-0.9, 0.9)) @ (Z_TO_X if rng.random() < 0.2 else np.eye(3))
        parts.append(Part(center, half_size, CUBOID if rng.random() < 0.8 else CYLINDER, rotation=rotation))

    half_area, elevations_deg, container = np.minimum(0.65 * table, 0.5), (12, 88), rng.random()
    if container < 0.1:  # a bin
        half_area, height, elevations_deg = rng.uniform([0.2, 0.15], [0.33, 0.25]), rng.uniform(0.02, 0.1), (50, 90)
        parts.append(Part((0, 0, height + 0.001), (*(half_area + 0.04), height), CUBOID, opening=OPEN_TOP))
    elif container < 0.17:  # a shelf
        half_area, height, elevations_deg = rng.uniform([0.2, 0.1], [0.45, 0.2]), rng.uniform(0.15, 0.25), (0, 30)
        half_size = (half_area[0] + 0.04, height, half_area[1] + 0.04)
        parts.append(Part((0, 0, height + 0.001), half_size, CUBOID, rotation=Z_TO_Y, opening=OPEN_TOP))
    return Environment(Shape.from_parts(parts), half_area, _sample_camera_pose(rng, elevations_deg))


def sample_hand(rng: Generator, half_width_m: float) -> Shape:
    """A forearm along +x, a palm and fingers that hold an object of that half width at the origin."""
    parts = [
        Part((half_width_m + 0.3, 0, 0), (0.032, 0.03, 0.23), CYLINDER, int(rng.integers(2)), Z_TO_X),
        Part((half_width_m + 0.04, 0, 0), (0.06, 0.035, 0.045), ELLIPSOID, 0),
    ]
    for y, z in ((-1, 0.02), (-1, -0.005), (1, 0.01)):
        center = (0.8 * half_width_m, y * min(half_width_m, 0.04), z)
        parts.append(Part(center, (0.045, 0.011, 0.011), ELLIPSOID, 0, build_yaw_rotation(-0.3 * y)))
    return Shape.from_parts(parts)


def _sample_camera_pose(rng: Generator, elevations_deg: tuple[int, int]) -> np.ndarray:
    elevation, azimuth = np.radians(rng.uniform(*elevations_deg)), rng.uniform(-0.5, 0.5) - np.pi / 2
    backward = np.array([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)])
    right, pose = np.array([-np.sin(azimuth), np.cos(azimuth), 0]), np.eye(4)
    roll = rng.normal(0, 0.08) if rng.random() < 0.85 else rng.uniform(0, 7)
    pose[:3, :3] = np.stack([right, np.cross(-backward, right), -backward], 1) @ build_yaw_rotation(roll)
    distance_m = sample_log_uniform(rng, *((0.55, 1.5) if rng.random() < 0.8 else (0.35, 2.6)))
    pose[:3, 3] = distance_m * backward + np.r_[rng.normal(0, 0.08, 2), 0.06]
    return pose
