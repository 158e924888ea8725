"""Region growing from a click or an image region, along continuous surfaces and up to the supporting planes.

Frames, clicks and boxes are in the aligned frame.
"""

import numpy as np
import torch

from fewshot3d_core.boxes import Box
from fewshot3d_core.frame import Frame
from fewshot3d_core.geometry.clusters import label_connected_components
from fewshot3d_core.geometry.fitting import fit_box
from fewshot3d_core.geometry.frame_tensors import CELL_PX
from fewshot3d_core.geometry.point_grid import PointGrid
from fewshot3d_core.geometry.views import View, render_frame_views
from fewshot3d_core.selection.parts import MAX_RELATIVE_DEPTH_STEP, select_connected_parts
from fewshot3d_core.selection.planes import Plane, estimate_depth_noise_m, find_planes

_CPU = torch.device("cpu")


def grow_from_clicks(frame: Frame, clicks: np.ndarray) -> np.ndarray:
    """Return the mask of the objects, or object parts, on which the `clicks` [K, 3] lie."""
    views = [_SegmentedView(frame, view) for view in render_frame_views(frame, _CPU)]
    mask = np.zeros(frame.shape, bool)
    for click in clicks:
        distances = np.linalg.norm(views[0].points - click.astype(np.float32), axis=1)
        nearest = int(np.nanargmin(distances))
        if distances[nearest] > (max_distance_m := 0.05 + 0.03 * np.linalg.norm(click)):
            raise ValueError(
                f"the click is {distances[nearest]:.2f} m from the nearest valid point; "
                f"the maximum is {max_distance_m:.2f} m"
            )
        segmented = min(views, key=lambda segmented: segmented.compute_distances(click).min())
        seed = int(segmented.compute_distances(segmented.points[nearest]).argmin())
        if any(plane.inliers[seed] for plane in segmented.background_planes):
            raise ValueError(
                "the click is on a floor, wall or table that fills much of the view; "
                "click on the object, or select it by a box, a rectangle or a mask"
            )
        mask |= segmented.grow_region(seed, segmented.valid, include_touching=False)
    return mask


def grow_from_region(frame: Frame, region: np.ndarray | None) -> np.ndarray:
    """Return the mask of the object at the center of the mask `region`, or of the whole view if it is None."""
    segmented = _SegmentedView(frame, render_frame_views(frame, _CPU)[0])
    allowed = segmented.valid if region is None else segmented.valid & segmented.sample_mask(region)
    cells = np.indices(segmented.shape).reshape(2, -1).T
    foreground = allowed.copy()
    for plane in segmented.background_planes:
        foreground &= np.abs(plane.compute_signed_distance(segmented.xyz)) > 2 * segmented.noise
    components = label_connected_components(
        segmented.neighbors, segmented.is_connected & foreground[:, None] & foreground[segmented.neighbors]
    )
    foreground &= np.bincount(components)[components] >= 6
    if not foreground.any():
        if region is not None:
            return region  # something flat, such as a sign on a wall
        raise ValueError("no object stands out from the background planes; move one to the center, or select it")
    center = (np.array(segmented.shape) - 1) / 2 if region is None else cells[allowed].mean(0)
    seed = int(np.argmin(np.where(foreground, np.square(cells - center).sum(1), np.inf)))
    mask = segmented.grow_region(seed, allowed, include_touching=region is not None)
    return mask if region is None else mask & region


def remove_background_planes(frame: Frame, inside: np.ndarray, box: Box) -> np.ndarray:
    """Return the mask `inside` of `box`, without the supporting plane and the walls that intersect the box."""
    kept = inside.copy()
    for view in render_frame_views(frame, _CPU):
        segmented = _SegmentedView(frame, view)
        for plane in segmented.planes:
            half_extent = np.abs(plane.normal @ box.rotation) @ box.size / 2
            if plane.compute_signed_distance(box.center) > 0.3 * half_extent and (
                plane in segmented.background_planes or segmented.is_supporting(plane, box)
            ):
                kept &= segmented.find_inputs_in_front(plane)
    return kept if kept.sum() > 0.05 * inside.sum() else inside  # else the object itself is flat


class _SegmentedView:
    """One view's M grid points, their connectivity, and its planes."""

    def __init__(self, frame: Frame, view: View) -> None:
        grid = PointGrid.from_view(view)
        self.view, self.grid, self.shape, self.input_shape = view, grid, grid.depth.shape, frame.shape
        self.points = frame.posed_xyz().reshape(-1, 3)
        self.xyz, self.normals = (values.flatten(1).T.numpy() for values in (grid.xyz, grid.normals))
        self.valid = grid.depth.flatten().numpy() > 0
        self.noise = estimate_depth_noise_m(grid.depth.flatten().numpy())
        edges = grid.edges()
        self.neighbors, self.is_connected = (
            edges.neighbours.numpy(),
            (edges.real & (edges.jump < MAX_RELATIVE_DEPTH_STEP)).T.numpy(),
        )
        self.planes = find_planes(self.xyz, self.normals, self.noise)
        self.background_planes = [plane for plane in self.planes if self._is_background(plane)]

    def compute_distances(self, point: np.ndarray) -> np.ndarray:
        return np.where(self.valid, np.linalg.norm(self.xyz - point, axis=1), np.inf)

    def sample_mask(self, mask: np.ndarray) -> np.ndarray:
        return self.view.project_mask(torch.from_numpy(mask.ravel()))[1::CELL_PX, 1::CELL_PX].flatten().numpy()

    def find_inputs_in_front(self, plane: Plane) -> np.ndarray:
        """Return a bool for each input: true if it is in front of `plane` by more than the depth noise."""
        noise = estimate_depth_noise_m(self.view.depth_of_input.numpy())
        return (plane.compute_signed_distance(self.points) > noise).reshape(self.input_shape)

    def grow_region(self, seed: int, allowed: np.ndarray, include_touching: bool) -> np.ndarray:
        """Return the input mask of the object at grid point `seed`. With `include_touching`, objects are not split."""
        behind = [plane for plane in self.planes if plane.compute_signed_distance(self.xyz[seed]) > self.noise[seed]]
        boundary_planes = [plane for plane in behind if plane in self.background_planes]
        for plane in sorted(
            (p for p in behind if p.is_horizontal), key=lambda p: p.compute_signed_distance(self.xyz[seed]).item()
        ):
            object_box = fit_box(self.xyz[self._find_component(seed, allowed, [*boundary_planes, plane])])
            if object_box.size[2] > 3 * self.noise[seed] and self.is_supporting(plane, object_box):
                boundary_planes.append(plane)
                break
        if include_touching or self.grid.color is None:
            selected = self._find_component(seed, allowed, boundary_planes)
        else:
            selected = select_connected_parts(self.grid, self._keep_in_front(allowed, boundary_planes), seed)
        pixels = torch.from_numpy(selected)[self.grid.node_of_pixel(self.view).long()]
        mask = self.view.sample_at_inputs(pixels, False).numpy().reshape(self.input_shape)
        for plane in boundary_planes:
            mask &= self.find_inputs_in_front(plane)
        return mask

    def _find_component(self, seed: int, allowed: np.ndarray, boundary_planes: list[Plane]) -> np.ndarray:
        allowed = self._keep_in_front(allowed, boundary_planes)
        components = label_connected_components(
            self.neighbors, self.is_connected & allowed[:, None] & allowed[self.neighbors]
        )
        return components == components[seed]

    def _keep_in_front(self, selected: np.ndarray, planes: list[Plane]) -> np.ndarray:
        for plane in planes:
            selected = selected & (plane.compute_signed_distance(self.xyz) > self.noise)
        return selected

    def is_supporting(self, plane: Plane, object_box: Box) -> bool:
        """Return whether `plane` is horizontal and surrounds `object_box`, as a table does and a seat does not."""
        offsets = self.xyz[plane.inliers, :2] - object_box.center[:2]
        radius, distances = np.hypot(*object_box.size[:2]) / 2, np.hypot(*offsets.T)
        nearby_offsets = offsets[(distances > radius) & (distances < 2 * radius + 0.1)]
        sectors = np.unique(np.floor(np.arctan2(nearby_offsets[:, 1], nearby_offsets[:, 0]) * 6 / np.pi))
        return plane.is_horizontal and len(sectors) >= 6

    def _is_background(self, plane: Plane) -> bool:
        """Return whether `plane` is too large to be a face of an object that is entirely in view."""
        rows, columns = np.nonzero(plane.inliers.reshape(self.shape))
        valid_rows, valid_columns = np.nonzero(self.valid.reshape(self.shape))
        border_count = sum(
            int(plane_indices.min() <= valid_indices.min() + 1) + int(plane_indices.max() >= valid_indices.max() - 1)
            for plane_indices, valid_indices in ((rows, valid_rows), (columns, valid_columns))
        )
        area_fraction = plane.inliers.sum() / self.valid.sum()
        behind_fraction = (plane.compute_signed_distance(self.xyz[self.valid]) < -3 * self.noise[self.valid]).mean()
        return bool(border_count >= 1 and area_fraction > 0.04 and behind_fraction < 0.03) or bool(
            border_count >= 2 and area_fraction > 0.25
        )
