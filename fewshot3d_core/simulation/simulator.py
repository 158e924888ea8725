"""Labeled views of random rooms and tabletops."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from fewshot3d_core.datasets.frame_folder import write_scenes
from fewshot3d_core.datasets.scene import UNLABELED, LabeledBox, Scene
from fewshot3d_core.frame import Frame
from fewshot3d_core.geometry.transforms import build_yaw_rotation
from fewshot3d_core.simulation import layout as layouts
from fewshot3d_core.simulation.assets import AssetSampler
from fewshot3d_core.simulation.config import LidarConfig, SimulationConfig
from fewshot3d_core.simulation.mesh import MeshInstance
from fewshot3d_core.simulation.sensors import render_depth_camera, render_lidar
from fewshot3d_core.simulation.shapes import Rng

_MAX_LAYOUT_ATTEMPTS, _MAX_VIEW_ATTEMPTS = 20, 10
_MAX_OBJECT_FRACTION = 0.6  # of a view's points; above it, one object occludes the scene


class Simulator:
    """Scene `index` depends only on the config, the seed and that index."""

    def __init__(self, config: SimulationConfig, seed: int = 0) -> None:
        self.config, self._seed, self._asset_sampler = config, seed, AssetSampler(config)

    def render_scene(self, index: int) -> Scene:
        """A view that shows at least one object. As in SUN RGB-D, the origin is at the sensor and y is ahead."""
        layout_index, views_to_skip = divmod(index, self.config.views)
        rng = np.random.default_rng([self._seed, layout_index])
        sample_layout, sample_viewpoint, min_distance_m = {
            "room": (layouts.sample_room_layout, layouts.sample_room_viewpoint, 1.6),
            "tabletop": (layouts.sample_tabletop_layout, layouts.sample_tabletop_viewpoint, 0.0),
        }[self.config.scene]
        for _ in range(_MAX_LAYOUT_ATTEMPTS):
            layout = sample_layout(self.config, self._asset_sampler, rng)
            for _ in range(_MAX_VIEW_ATTEMPTS if layout.objects else 0):
                camera_origin, target = sample_viewpoint(layout, rng)
                if np.hypot(*(target - camera_origin)[:2]) < min_distance_m or any(
                    instance.box.contains(camera_origin, 0.3) for instance in layout.objects
                ):
                    continue
                frame, instance_indices = self._render_frame(layout.instances, camera_origin, target, rng)
                scene = self._build_labeled_scene(
                    f"{index:06}",
                    frame,
                    instance_indices,
                    layout.instances,
                    _compute_world_to_upright(camera_origin, target),
                )
                if scene.boxes and _compute_largest_instance_fraction(scene) <= _MAX_OBJECT_FRACTION:
                    if not views_to_skip:
                        return scene
                    views_to_skip -= 1
        raise ValueError(
            f"no view has an object with min_box_points={self.config.min_box_points} points: check that the objects "
            f"are in metres and fit in a {self.config.scene}, and check the sensor's range_m and resolution"
        )

    def _render_frame(
        self, instances: list[MeshInstance], camera_origin: np.ndarray, target: np.ndarray, rng: Rng
    ) -> tuple[Frame, np.ndarray]:
        if isinstance(self.config.sensor, LidarConfig):
            return render_lidar(self.config.sensor, instances, camera_origin, target, rng)
        return render_depth_camera(self.config.sensor, instances, camera_origin, target, rng)

    def _build_labeled_scene(
        self,
        name: str,
        frame: Frame,
        instance_indices: np.ndarray,
        instances: list[MeshInstance],
        world_to_upright: np.ndarray,
    ) -> Scene:
        # A miss has index -1, which selects the last entry.
        labels = np.array([*(instance.label for instance in instances), UNLABELED])
        instance_ids = np.array(
            [*(i if instance.is_object else UNLABELED for i, instance in enumerate(instances)), UNLABELED]
        )
        point_counts = np.bincount(instance_indices[frame.valid], minlength=len(instances))
        boxes = tuple(
            LabeledBox(instance.label, instance.box.transformed(world_to_upright), i)
            for i, instance in enumerate(instances)
            if instance.is_object and point_counts[i] >= self.config.min_box_points
        )
        return Scene.from_frame(
            name,
            frame.with_pose(world_to_upright @ frame.pose),
            labels[instance_indices],
            instance_ids[instance_indices],
            boxes,
        )


def write_simulation(
    config: SimulationConfig, output_directory: Path | str, indices: Iterable[int], seed: int = 0, dev_every: int = 10
) -> None:
    """Write a frame folder. Every `dev_every`th scene goes to the split `dev` (0: none), the rest to `train`."""
    simulator = Simulator(config, seed)
    scenes = (
        ("dev" if dev_every and (i + 1) % dev_every == 0 else "train", simulator.render_scene(i)) for i in indices
    )
    write_scenes(output_directory, config.class_names, scenes)


def _compute_world_to_upright(camera_origin: np.ndarray, target: np.ndarray) -> np.ndarray:
    transform = np.eye(4)
    transform[:3, :3] = build_yaw_rotation(np.arctan2(*(target - camera_origin)[:2]))
    transform[:3, 3] = -transform[:3, :3] @ camera_origin
    return transform


def _compute_largest_instance_fraction(scene: Scene) -> float:
    return float(np.bincount(np.asarray(scene.instances) + 1)[1:].max() / len(scene.xyz))
