"""Validates a prompt (a box, mask, click or rectangle), and converts it to a mask and a box."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fewshot3d_core.boxes import Box
from fewshot3d_core.checks import check_finite_array
from fewshot3d_core.frame import MIN_POINTS, Frame
from fewshot3d_core.geometry.clusters import cluster_by_distance
from fewshot3d_core.geometry.fitting import fit_box
from fewshot3d_core.geometry.gravity import compute_aligned_to_output, compute_gravity_alignment
from fewshot3d_core.geometry.transforms import transform_points
from fewshot3d_core.methods.support import SupportExample
from fewshot3d_core.selection import growing
from fewshot3d_core.selection.planes import estimate_depth_noise_m

MAX_CLICKS = 32
Rectangle = tuple[int, int, int, int]
"""x, y, width and height in pixels."""
ProposalSelector = Callable[[Frame, np.ndarray], SupportExample | None]
"""The signature of `Method.select_proposal`."""


@dataclass(frozen=True, eq=False)
class Selection:
    """A selected object."""

    mask: np.ndarray
    """Bool, one for each input pixel or point."""
    box: Box
    """The box that was given, or else the one around the mask's points."""


def select_object(
    frame: Frame,
    box: Box | None,
    mask: ArrayLike | None,
    point: ArrayLike | None,
    roi: Rectangle | None,
    select_proposal: ProposalSelector | None = None,
) -> Selection:
    """Select the object by the one prompt that is not None, or the object at the center of the view.

    Clicks take the object that `select_proposal` returns, and otherwise the region that grows from them.
    """
    prompts = {"box": box, "mask": mask, "point": point, "roi": roi}
    given = [name for name, prompt in prompts.items() if prompt is not None]
    if len(given) > 1:
        raise ValueError(f"select the object in one way, not by {' and '.join(given)}")
    _require_points(frame.valid, "the frame")
    alignment = compute_gravity_alignment(frame)
    aligned, to_output = frame.with_pose(alignment), compute_aligned_to_output(frame, alignment)
    to_aligned = np.linalg.inv(to_output)

    if box is not None:
        if not isinstance(box, Box):
            raise ValueError(f"box must be a Box, not a {type(box).__name__}")
        # A tight box has the object's faces on its own, and noise puts half of their points outside.
        aligned_box = box.transformed(to_aligned)
        margin_m = min(float(estimate_depth_noise_m(np.linalg.norm(aligned_box.center))), 0.05 * box.size.max())
        inside = _require_points(aligned_box.contains(aligned.posed_xyz(), margin_m), f"the box {box}")
        selected = growing.remove_background_planes(aligned, inside, aligned_box.upright())
        return Selection(_require_points(selected, "the box, apart from the surface under it,"), box)
    if mask is not None:
        selected = _require_points(_check_mask(mask, frame) & frame.valid, "the mask")
    elif point is not None:
        clicks = check_finite_array(point, "point", (3,), (-1, 3)).reshape(-1, 3)
        if not 0 < len(clicks) <= MAX_CLICKS:
            raise ValueError(f"point must hold 1 to {MAX_CLICKS} clicks, not {len(clicks)}; use a mask for more points")
        clicks = transform_points(to_aligned, clicks)
        if select_proposal is not None and (proposal := select_proposal(aligned, clicks)) is not None:
            mask = _require_points(proposal.mask & frame.valid, "the clicked object")
            return Selection(mask, proposal.box.transformed(to_output))
        selected = _require_points(growing.grow_from_clicks(aligned, clicks), "the clicked object")
    elif roi is not None:
        inside = _require_points(_build_rectangle_mask(roi, frame) & frame.valid, "the rectangle")
        selected = _require_points(growing.grow_from_region(aligned, inside), "the object in the rectangle")
    else:
        selected = _require_points(growing.grow_from_region(aligned, None), "the object in the middle of the view")
    return Selection(selected, _fit_box_without_outliers(aligned.posed_xyz()[selected]).transformed(to_output))


def _require_points(mask: np.ndarray, description: str) -> np.ndarray:
    if (count := np.count_nonzero(mask)) < MIN_POINTS:
        raise ValueError(f"{description} holds {count} points with valid depth; at least {MIN_POINTS} are needed")
    return mask


def _check_mask(mask: ArrayLike, frame: Frame) -> np.ndarray:
    array = np.asarray(mask)
    if array.shape != frame.shape:
        raise ValueError(f"mask must have the frame's shape {frame.shape}, not {array.shape}")
    if array.dtype != bool and (array.dtype.kind not in "iuf" or ((array != 0) & (array != array.max())).any()):
        raise ValueError("mask must be bool, or hold only 0 and one other value; compare it with the value you mean")
    return array.astype(bool)


def _build_rectangle_mask(roi: Rectangle, frame: Frame) -> np.ndarray:
    if len(frame.shape) != 2:
        raise ValueError("a rectangle needs an image or an organised cloud; select in this cloud by a click or a box")
    x, y, width, height = check_finite_array(roi, "roi", (4,))
    if width <= 0 or height <= 0:
        raise ValueError(f"roi is x, y, width and height, and the last two must be positive: {roi}")
    rows, columns = np.ogrid[: frame.shape[0], : frame.shape[1]]
    return (rows >= y) & (rows < y + height) & (columns >= x) & (columns < x + width)


def _fit_box_without_outliers(xyz: np.ndarray) -> Box:
    """Fit a box to `xyz` [N, 3], ignoring the small clusters where a mask's edge covers the background."""
    xyz = xyz[:: len(xyz) // 4000 + 1]
    clusters = cluster_by_distance(xyz, max(0.15 * float(np.linalg.norm(fit_box(xyz, 0.05).size)), 0.02))
    counts = np.bincount(clusters)
    return fit_box(xyz[counts[clusters] >= 0.1 * counts.max()])
