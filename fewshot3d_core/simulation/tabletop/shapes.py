"""Random shapes of graspable objects, from 3 to 40 cm long, with z up."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from fewshot3d_core.simulation.tabletop.primitives import (
    CUBOID,
    CYLINDER,
    ELLIPSOID,
    IDENTITY,
    OPEN_TOP,
    TEXTURED,
    TUBE,
    Z_TO_X,
    Z_TO_Y,
    Part,
    Quadric,
    Shape,
    make_taper,
    sample_log_uniform,
)

_ORIGIN = (0.0, 0.0, 0.0)


def sample_shape(rng: Generator) -> tuple[Shape, float]:
    """Return a shape, and the probability that objects of its kind have no print."""
    sample_parts, _, plain_probability = _KINDS[rng.choice(len(_KINDS), p=[kind[1] for kind in _KINDS])]
    return Shape.from_parts(sample_parts(rng)), plain_probability


def _sample_quadric(rng: Generator) -> Quadric:
    barrel, rounded_cuboid = (rng.uniform(0.1, 0.8), 0.0, -1.0), (rng.random(), 0.0, -rng.uniform(1.4, 2.2))
    taper = make_taper(1, rng.uniform(0.3, 0.9))
    return [CUBOID, CUBOID, CYLINDER, ELLIPSOID, barrel, rounded_cuboid, taper][rng.integers(7)]


def _sample_box(rng: Generator) -> list[Part]:
    half_size = sample_log_uniform(rng, [0.022, 0.01, 0.02], [0.13, 0.06, 0.16])
    quadric = CUBOID if rng.random() < 0.7 else (rng.random() ** 2, 0.0, -rng.uniform(1.4, 2.2))
    lid = Part((0, 0, half_size[2]), half_size * [1.03, 1.03, rng.uniform(0.02, 0.15)], quadric, int(rng.integers(5)))
    return [Part(_ORIGIN, half_size, quadric)] + [lid] * (rng.random() < 0.2)


def _sample_book(rng: Generator) -> list[Part]:
    width, thickness = rng.uniform(0.04, 0.12), sample_log_uniform(rng, 0.002, 0.025)
    half_size = np.array([width, thickness, width * rng.uniform(1, 1.6)])
    pages = Part((0.002, 0, 0), half_size * [1, 0.8, 1.01], CUBOID, 4, Z_TO_Y)
    return [Part(_ORIGIN, half_size, CUBOID, rotation=Z_TO_Y)] + [pages] * (rng.random() < 0.6)


def _sample_can(rng: Generator) -> list[Part]:
    radius, height = sample_log_uniform(rng, [0.014, 0.015], [0.1, 0.13])
    quadric = CYLINDER if rng.random() < 0.7 else make_taper(rng.uniform(0.7, 1), 1)
    lid_half_size = (radius * 1.03, radius * 1.03, rng.uniform(0.002, 0.012))
    lids = [Part((0, 0, z), lid_half_size, CYLINDER, int(rng.choice([1, 2, 4, 4, -1]))) for z in (height, -height)]
    return [Part(_ORIGIN, (radius, radius, height), quadric), *lids[: rng.choice([0, 1, 1, 2])]]


def _sample_bottle(rng: Generator) -> list[Part]:
    width, height, shoulder, neck, cap = rng.uniform([0.016, 0.025, 0.006, 0.25, 0.006], [0.055, 0.1, 0.04, 0.8, 0.025])
    depth = width * rng.choice([1, rng.uniform(0.45, 0.9)])
    parts = [
        Part(_ORIGIN, (width, depth, height), CYLINDER if rng.random() < 0.7 else (0.1, 0.0, -1.5)),
        Part((0, 0, height + shoulder), (width, depth, shoulder), make_taper(1, neck), int(rng.choice([0, 0, 0, 2]))),
        Part((0, 0, height + 2 * shoulder + cap), (depth * neck, depth * neck, cap), CYLINDER, int(rng.integers(3))),
    ]
    nozzle = Part((0.015, 0, height + 2 * (shoulder + cap)), (0.04, 0.012, 0.016), _sample_quadric(rng), 1)
    return parts + [nozzle] * (rng.random() < 0.25)


def _sample_cup(rng: Generator) -> list[Part]:
    radius = sample_log_uniform(rng, 0.025, 0.12)
    is_bowl = radius > 0.055
    height = radius * (rng.uniform(0.12, 0.8) if is_bowl else rng.uniform(0.8, 1.5))
    quadric = make_taper(rng.uniform(0.3 if is_bowl else 0.7, 1), 1) if rng.random() < 0.92 else CUBOID
    parts = [Part(_ORIGIN, (radius, radius, height), quadric, opening=OPEN_TOP)]
    handle_color = int(rng.choice([0, 0, 0, 1]))
    if rng.random() < (0.1 if is_bowl else 0.55) and height > 0.025:
        parts.append(Part((radius + 0.01, 0, 0), (0.022, 0.65 * height, 0.007), CYLINDER, handle_color, Z_TO_Y, TUBE))
    elif is_bowl and rng.random() < 0.2:
        parts.append(Part((1.7 * radius, 0, 0.7 * height), (0.8 * radius, 0.011, 0.006), CUBOID, handle_color))
    return parts


def _sample_ball(rng: Generator) -> list[Part]:
    radii = sample_log_uniform(rng, 0.018, 0.065) * np.exp(rng.choice([0.03, 0.2]) * rng.normal(size=3))
    return [Part(_ORIGIN, radii, ELLIPSOID if rng.random() < 0.7 else (1.0, 0.0, -1.2))]


def _sample_tool(rng: Generator) -> list[Part]:
    radius, length, shaft = sample_log_uniform(rng, 0.006, 0.024), rng.uniform(0.035, 0.1), rng.uniform(0.008, 0.07)
    shaft_half_size = (*radius * rng.uniform(0.2, 1.1) * rng.uniform(0.8, 1, 2), shaft)
    head_half_size = sample_log_uniform(rng, [0.01, 0.02, 0.004], [0.04, 0.09, 0.03])
    head_center = (length + 1.7 * shaft, rng.uniform(-0.5, 0.5) * head_half_size[1], 0)
    parts = [
        Part(_ORIGIN, (radius * rng.uniform(0.6, 1), radius, length), _sample_quadric(rng), rotation=Z_TO_X),
        Part((length + 0.9 * shaft, 0, 0), shaft_half_size, _sample_quadric(rng), int(rng.integers(5)), Z_TO_X),
        Part(head_center, head_half_size, _sample_quadric(rng), int(rng.integers(-1, 5))),
        Part((-length, 0, 0), (0.018, 0.04, 0.03), _sample_quadric(rng), 1),
    ]
    return parts[: rng.choice([2, 2, 3, 3, 4])]


def _sample_arc(rng: Generator) -> list[Part]:
    radius, length, angle = sample_log_uniform(rng, 0.006, 0.02), rng.uniform(0.015, 0.04), rng.uniform(0.25, 1.57)
    quadric = (0.4, 0.0, -1.0) if rng.random() < 0.7 else CUBOID
    x, y = length * (1 + np.cos(angle)), length * np.sin(angle)
    rotations = Rotation.from_rotvec([[0, 0, 0], [0, 0, angle], [0, 0, -angle]]).as_matrix() @ Z_TO_X
    poses = zip((_ORIGIN, (x, y, 0), (-x, y, 0)), rotations, strict=True)
    return [Part(center, (radius, radius, 1.25 * length), quadric, rotation=rotation) for center, rotation in poses]


def _sample_assembly(rng: Generator) -> list[Part]:
    """A body with attached parts, some in mirrored pairs, as on toys and machine parts."""
    body = sample_log_uniform(rng, 0.02, 0.075) * np.exp(rng.normal(0, 0.4, 3).clip(-0.8, 0.7))
    parts, colors = [Part(_ORIGIN, body, _sample_quadric(rng))], [0] if rng.random() < 0.35 else [TEXTURED, 0, 1, 2, 3]
    for _ in range(rng.integers(1, 5)):
        rotation = [IDENTITY, Z_TO_X, Z_TO_Y, Rotation.random(random_state=rng).as_matrix()][rng.integers(4)]
        center = body * (IDENTITY[rng.integers(3)] * rng.choice([-1, 1]) + rng.uniform(-0.5, 0.5, 3))
        half_size = (0.45 * body.mean() * np.exp(rng.normal(0, 0.6, 3))).clip(0.003, 0.12)
        parts.append(Part(center, half_size, _sample_quadric(rng), int(rng.choice(colors)), rotation))
        if rng.random() < 0.4:
            parts.append(parts[-1]._replace(center=center * [1, -1, 1]))
    return parts


_KINDS: tuple[tuple[Callable[[Generator], list[Part]], float, float], ...] = (
    (_sample_box, 0.24, 0.17),
    (_sample_book, 0.05, 0.1),
    (_sample_can, 0.13, 0.2),
    (_sample_bottle, 0.11, 0.25),
    (_sample_cup, 0.15, 0.7),
    (_sample_ball, 0.08, 0.85),
    (_sample_tool, 0.08, 0.75),
    (_sample_arc, 0.03, 0.9),
    (_sample_assembly, 0.13, 0.75),
)
"""For each kind: its sampler, its probability, and the probability that it has no print."""
