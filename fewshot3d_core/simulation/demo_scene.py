"""A small tabletop with exact labels and boxes, ray cast in closed form. It needs no data and no Open3D."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fewshot3d_core.boxes import Box
from fewshot3d_core.datasets.recording import StampedFrame, write_recording
from fewshot3d_core.frame import Frame
from fewshot3d_core.simulation.camera import build_intrinsics, compute_pixel_rays, look_at, select_rays_near_box
from fewshot3d_core.simulation.demo_objects import BACKGROUND_OBJECTS, DEMO_OBJECTS, TABLE_HEIGHT_M, DemoObject

_LIGHT_DIRECTION = np.array([-0.36, -0.48, 0.8])


@dataclass(frozen=True, eq=False)
class DemoView:
    """One view. The frame's pose and the boxes are in a world whose z is up and zero on the floor."""

    frame: Frame
    labels: np.ndarray  # (H, W): an index into `names`, -1 for the table and the room
    names: tuple[str, ...]
    boxes: tuple[Box, ...]  # of whole objects, in the order of `names`

    def mask(self, name: str) -> np.ndarray:
        """(H, W): true at the pixels of the objects named `name`."""
        return np.isin(self.labels, [index for index, object_name in enumerate(self.names) if object_name == name])

    def box(self, name: str) -> Box:
        return self.boxes[self.names.index(name)]


def render_demo(
    phase: float = 0.0, width: int = 640, height: int = 480, objects: Sequence[DemoObject] = DEMO_OBJECTS
) -> DemoView:
    """The view at `phase` of the camera's closed path, whose period is 1. The mug stays at the image center.

    To remove, move or add an object, pass `objects` made from DEMO_OBJECTS with `dataclasses.replace`.
    """
    azimuth = 0.6 * np.sin(2 * np.pi * phase)
    camera_origin = np.array([0.75 * np.sin(azimuth), -0.75 * np.cos(azimuth), 1.25 + 0.05 * np.sin(4 * np.pi * phase)])
    pose, intrinsics = (
        look_at(camera_origin, [0, 0, TABLE_HEIGHT_M + 0.055]),
        build_intrinsics(width, height, np.radians(60)),
    )
    rays = compute_pixel_rays(intrinsics, width, height).reshape(-1, 3) @ pose[:3, :3].T
    lengths = np.linalg.norm(rays, axis=1)

    depth, color, labels = np.full(len(rays), np.inf), np.zeros((len(rays), 3)), np.full(len(rays), -1)
    for index, demo_object in enumerate(objects):
        labels[
            _render_object(
                demo_object,
                camera_origin,
                rays,
                select_rays_near_box(demo_object.box, camera_origin, rays, lengths),
                depth,
                color,
            )
        ] = index
    for demo_object in BACKGROUND_OBJECTS:
        # The table occludes no object and the room occludes nothing, so each is tested only against rays with no hit.
        hit_indices = _render_object(demo_object, camera_origin, rays, np.flatnonzero(np.isinf(depth)), depth, color)
        color[hit_indices] *= _compute_shadow_factors(
            camera_origin + rays[hit_indices] * depth[hit_indices, None], objects
        )[:, None]

    frame = Frame.from_depth(
        np.where(np.isinf(depth), 0, depth).reshape(height, width).astype(np.float32),
        intrinsics,
        color=color.clip(0, 255).astype(np.uint8).reshape(height, width, 3),
        pose=pose,
    )
    names, boxes = tuple(demo_object.name for demo_object in objects), tuple(demo_object.box for demo_object in objects)
    return DemoView(frame, labels.reshape(height, width), names, boxes)


def write_demo_recording(
    folder: Path | str, frames: int = 60, rate_hz: float = 10.0, width: int = 640, height: int = 480
) -> None:
    """Write one period of the camera's path, so that the recording loops continuously."""
    views = (StampedFrame(i / rate_hz, render_demo(i / frames, width, height).frame) for i in range(frames))
    write_recording(folder, views)


def _render_object(
    demo_object: DemoObject,
    camera_origin: np.ndarray,
    rays: np.ndarray,
    ray_indices: np.ndarray,
    depth: np.ndarray,
    color: np.ndarray,
) -> np.ndarray:
    """Update the `depth` [N] and `color` [N, 3] buffers where the object is nearest, and return those ray indices."""
    rotation = demo_object.box.rotation
    origin, directions = (camera_origin - demo_object.position) @ rotation, rays[ray_indices] @ rotation
    previous_depth = depth[ray_indices]
    for solid in demo_object.solids:
        distances = solid.intersect(origin, directions)
        nearer_indices = np.flatnonzero(distances < depth[ray_indices])
        points = origin + directions[nearer_indices] * distances[nearer_indices, None]
        normals = solid.compute_normals(points)
        normal_signs = -np.sign(np.einsum("ni,ni->n", normals, directions[nearer_indices]))
        brightness = 0.58 + 0.48 * (normal_signs * (normals @ (_LIGHT_DIRECTION @ rotation))).clip(0)
        depth[ray_indices[nearer_indices]] = distances[nearer_indices]
        color[ray_indices[nearer_indices]] = demo_object.texture(*points.T) * brightness[:, None]
    return ray_indices[depth[ray_indices] < previous_depth]


def _compute_shadow_factors(points: np.ndarray, objects: Sequence[DemoObject]) -> np.ndarray:
    """[N] brightness factors at `points` [N, 3]: a soft shadow at each object's base, offset away from the light."""
    brightness = np.ones(len(points))
    for demo_object in objects:
        shadow_center = demo_object.position - _LIGHT_DIRECTION * [1, 1, 0] * demo_object.size[2] * 0.2
        radius = max(demo_object.size[:2])
        near_indices = np.flatnonzero(
            (np.abs(points[:, 0] - shadow_center[0]) < radius) & (np.abs(points[:, 1] - shadow_center[1]) < radius)
        )
        normalized_offsets = (
            (points[near_indices] - shadow_center)
            @ demo_object.box.rotation
            / (np.multiply(demo_object.size, 0.5) + 0.012)
        )
        brightness[near_indices] *= 1 - 0.45 * np.exp(-(np.sum(normalized_offsets**2, axis=1) ** 2))
    return brightness
