import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from fewshot3d_core import Frame
from fewshot3d_core.geometry.gravity import estimate_up
from fewshot3d_core.geometry.views import render_frame_views, render_points

CPU = torch.device("cpu")


def room_rays(directions):
    """Where rays from the origin meet a room with its floor 1 m below."""
    with np.errstate(divide="ignore"):
        reach = np.where(directions > 0, [3, 2, 1.5], [2, 3, 1]) / np.abs(directions)
    return directions * reach.min(-1, keepdims=True)


def sweep():
    azimuth, elevation = np.meshgrid(np.radians(np.arange(0, 360, 0.25)), np.radians(np.linspace(-25, 15, 32)))
    return room_rays(np.stack([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)], -1).reshape(-1, 3))


@pytest.mark.parametrize("roll", [0, 15])
@pytest.mark.parametrize("pitch", [-5, 0, 30, 55, 88])
def test_up_is_found_for_a_tilted_camera(pitch, roll):
    to_room = Rotation.from_euler("ZXZ", [25, -90 - pitch, roll], degrees=True).as_matrix()
    v, u = np.indices((120, 160))
    rays = np.stack([(u - 80) / 130, (v - 60) / 130, np.ones(u.shape)], -1)
    depth = (room_rays(rays @ to_room.T) @ to_room)[..., 2]
    up = estimate_up(Frame.from_depth(depth, [[130, 0, 80], [0, 130, 60], [0, 0, 1]]))
    assert up @ to_room[2] > np.cos(np.radians(2))


@pytest.mark.parametrize("holes", [0, 2_000_000])
def test_up_is_found_for_a_tilted_sweep(holes):
    tilt = Rotation.from_euler("y", 8, degrees=True).as_matrix()
    assert estimate_up(Frame.from_points(np.vstack([sweep() @ tilt, np.zeros((holes, 3))]))) @ tilt[2] > np.cos(
        np.radians(2)
    )


def test_every_point_of_a_sweep_is_seen_by_a_virtual_camera():
    views = render_frame_views(Frame.from_points(sweep()), CPU)
    seen = torch.stack([view.sample_at_inputs(view.depth > 0, False) for view in views]).any(0)
    assert len(views) == 4
    assert seen.float().mean() > 0.99


def test_the_gaps_at_the_edge_of_a_virtual_view_take_no_point_from_elsewhere():
    points = torch.tensor([[0.0, 0, -1], [0.5, 0.5, 1]])
    source, _, _ = render_points(points, torch.eye(3, 4), (20, 20))
    assert set(source.unique().tolist()) == {-1, 1}


def test_a_point_behind_another_is_hidden():
    near = np.stack([*np.meshgrid(*[np.linspace(-0.5, 0.5, 400)] * 2), np.ones((400, 400))], -1).reshape(-1, 3)
    (view,) = render_frame_views(Frame.from_points(np.concatenate([near, 2 * near[::100]])), CPU)
    seen = view.sample_at_inputs(view.depth > 0, False)
    assert seen[: len(near)].all()
    assert not seen[len(near) :].any()
