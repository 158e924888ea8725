"""Random room and tabletop layouts, and viewpoints for them. The floor or support is at z = 0."""

from dataclasses import dataclass, replace

import numpy as np

from fewshot3d_core.boxes import Box
from fewshot3d_core.datasets.scene import UNLABELED
from fewshot3d_core.geometry.overlap import compute_upright_iou
from fewshot3d_core.geometry.transforms import build_yaw_rotation
from fewshot3d_core.simulation.assets import AssetSampler
from fewshot3d_core.simulation.config import ROOM_CLASSES, Placement, SimulationConfig
from fewshot3d_core.simulation.mesh import MeshInstance, cast_rays
from fewshot3d_core.simulation.shapes import Rng, sample_shape_mesh

_MAX_PLACEMENT_ATTEMPTS = 12
_SLAB_THICKNESS_M = 0.04
_GAP_M = 1e-4  # keeps the boxes of touching objects from overlapping
_DOWNWARD_RAY = np.array([[0, 0, -1]], np.float32)


@dataclass(frozen=True, eq=False)
class Layout:
    instances: list[MeshInstance]
    bounds: Box
    """The box that contains every object."""

    @property
    def objects(self) -> list[MeshInstance]:
        return [instance for instance in self.instances if instance.is_object]

    def try_add(self, instance: MeshInstance, box: Box) -> bool:
        """Add `instance` at `box` if that is within `bounds` and overlaps no object. Returns whether it was added."""
        is_free = self.bounds.contains(box.corners(), 2 * _GAP_M).all() and not any(
            compute_upright_iou(box, other.box) > 0 for other in self.objects
        )
        if is_free:
            self.instances.append(replace(instance, box=box))
        return bool(is_free)


def sample_room_layout(config: SimulationConfig, asset_sampler: AssetSampler, rng: Rng) -> Layout:
    size = np.array([*rng.uniform(3, 7, 2), rng.uniform(2.5, 3.2)])
    wall, floor, ceiling = map(config.class_names.index, ROOM_CLASSES)
    layout = Layout([], Box([0, 0, size[2] / 2], size))
    wall_mesh = sample_shape_mesh("cuboid", rng, texture_repeats=3, contrast=0.12)
    sides = [(axis, sign, wall, wall_mesh) for axis in (0, 1) for sign in (-1, 1)]
    for axis, sign, label, mesh in (
        *sides,
        (2, 1, ceiling, wall_mesh),
        (2, -1, floor, sample_shape_mesh("cuboid", rng, 6, 0.35)),
    ):
        axis_vector = np.eye(3)[axis]
        center = layout.bounds.center + sign * axis_vector * (size + _SLAB_THICKNESS_M) / 2
        layout.instances.append(
            MeshInstance(
                mesh,
                Box(center, np.where(axis_vector, _SLAB_THICKNESS_M, size + _SLAB_THICKNESS_M)),
                label,
                is_object=False,
            )
        )

    furniture = [
        asset_sampler.sample_instance(("wall", "floor", "hung"), rng)
        for _ in range(rng.integers(*config.furniture, endpoint=True))
    ]
    for instance, placement in sorted(filter(None, furniture), key=lambda entry: -entry[0].box.size[:2].prod()):
        _place_furniture(layout, instance, placement, rng)
    _place_clutter(layout, config, asset_sampler, rng, stacking_probability=0.75)
    return layout


def sample_tabletop_layout(config: SimulationConfig, asset_sampler: AssetSampler, rng: Rng) -> Layout:
    """Clutter on an unlabeled plane, so that the scenes contain no furniture class."""
    width, depth = rng.uniform(0.35, 0.9, 2)
    plane = Box(
        [0, 0, -_SLAB_THICKNESS_M / 2], [width + rng.uniform(0, 2), depth + rng.uniform(0, 2), _SLAB_THICKNESS_M]
    )
    support = MeshInstance(sample_shape_mesh("cuboid", rng, 3, 0.35), plane, UNLABELED, is_object=False)
    layout = Layout([support], Box([0, 0, 0.5], [width, depth, 1]))
    _place_clutter(layout, config, asset_sampler, rng, stacking_probability=rng.uniform(0.1, 0.6))
    return layout


def sample_room_viewpoint(layout: Layout, rng: Rng) -> tuple[np.ndarray, np.ndarray]:
    """A camera origin 0.4 to 1.9 m above the floor, and a target near an object sampled by the root of its volume."""
    sizes = np.array([instance.box.size.prod() ** 0.5 for instance in layout.objects])
    target = layout.objects[rng.choice(len(sizes), p=sizes / sizes.sum())].box.center + rng.normal(0, [0.4, 0.4, 0.2])
    return np.array(
        [*rng.uniform(-1, 1, 2) * (layout.bounds.size[:2] / 2 - 0.2), rng.triangular(0.4, 1.4, 1.9)]
    ), target


def sample_tabletop_viewpoint(layout: Layout, rng: Rng) -> tuple[np.ndarray, np.ndarray]:
    target, elevation = rng.normal(0, [0.08, 0.08, 0.02]), np.radians(rng.uniform(15, 75))
    direction = build_yaw_rotation(rng.uniform(-np.pi, np.pi)) @ [np.cos(elevation), 0, np.sin(elevation)]
    return target + direction * rng.uniform(0.55, 1.3), target


def _place_furniture(layout: Layout, instance: MeshInstance, placement: Placement, rng: Rng) -> None:
    """Add `instance` at a random free position, if one is found, and with some probability a row of copies."""
    size = instance.box.size
    for _ in range(_MAX_PLACEMENT_ATTEMPTS):
        yaw = rng.integers(4) * np.pi / 2
        half_extents = np.abs(layout.bounds.size @ build_yaw_rotation(yaw)) / 2
        position = np.array([*rng.uniform(-1, 1, 2) * (half_extents[:2] - size[:2] / 2), size[2] / 2])
        if placement == "hung":
            position[[0, 2]] = size[0] / 2 - half_extents[0], rng.uniform(1.2, 1.9)
        elif placement == "wall" and rng.random() < 0.8:
            position[0] = size[0] / 2 - half_extents[0] + rng.exponential(0.05)
        yaw_offset = rng.uniform(-np.pi, np.pi) if placement == "floor" and rng.random() < 0.6 else 0.0
        box = Box(build_yaw_rotation(yaw) @ position, size, yaw + yaw_offset)
        if layout.try_add(instance, box):
            row_offset = box.rotation[:, 1] * (size[1] + _GAP_M + rng.choice([0, rng.uniform(0, 0.5)]))
            for step in range(1, rng.choice([1, 1, 1, 2, 3, 4]) if size[1] < 1.1 else 1):
                layout.try_add(instance, Box(box.center + step * row_offset, size, box.yaw))
            return


def _place_clutter(
    layout: Layout, config: SimulationConfig, asset_sampler: AssetSampler, rng: Rng, stacking_probability: float
) -> None:
    """Add small objects. Each attempt uses the top of an existing object with `stacking_probability`."""
    for _ in range(rng.integers(*config.clutter, endpoint=True)):
        if sample := asset_sampler.sample_instance(("top",), rng):
            is_placed = any(
                _place_on_surface(layout, sample[0], rng, rng.random() < stacking_probability)
                for _ in range(_MAX_PLACEMENT_ATTEMPTS)
            )
            if is_placed and config.rows and rng.random() < config.rows:
                _extend_row(layout, rng)


def _extend_row(layout: Layout, rng: Rng) -> None:
    """Add up to three copies beside the last instance, most of them touching."""
    instance, axis = layout.instances[-1], rng.integers(2)
    box = instance.box
    for _ in range(rng.integers(1, 4)):
        step = rng.normal(0, 0.15, 3) * box.size * [1, 1, 0] * (rng.random() < 0.7)
        step[axis] = box.size[axis] * rng.choice([1, 1, rng.uniform(1, 1.4)]) + _GAP_M
        box = Box(box.center + box.rotation @ step, box.size, box.yaw)
        if not layout.try_add(instance, box):
            return


def _place_on_surface(layout: Layout, instance: MeshInstance, rng: Rng, is_stacked: bool) -> bool:
    size, objects = instance.box.size, layout.objects
    supporting_object = objects[rng.integers(len(objects))] if is_stacked and objects else None
    area = layout.bounds if supporting_object is None else supporting_object.box
    position = area.center + area.rotation @ (area.size * [*rng.uniform(-0.5, 0.5, 2), 0.5])
    box = Box(
        [*position[:2], (0 if supporting_object is None else position[2]) + size[2] / 2 + _GAP_M],
        size,
        rng.uniform(-np.pi, np.pi),
    )
    if supporting_object is not None:  # require a surface within 2 cm below four points of the base
        contact_points = (box.corners()[::2] * 0.6 + box.center * 0.4)[:, :2]
        if any(
            cast_rays([supporting_object], np.array([*point, position[2] + 0.01]), _DOWNWARD_RAY).distances[0] > 0.03
            for point in contact_points
        ):
            return False
    return layout.try_add(instance, box)
