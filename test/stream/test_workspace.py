import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from fewshot3d_core import Box, Frame, Workspace
from fewshot3d_core.geometry.transforms import transform_points

INTRINSICS = [[40, 0, 31.5], [0, 42, 23.5], [0, 0, 1]]


def build_random_frame(rng, form, posed):
    depth = rng.uniform(0.2, 3, (48, 64)) * (rng.random((48, 64)) > 0.1)
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_rotvec(rng.normal(size=3)).as_matrix(), rng.normal(0, 10, 3)
    frame = Frame.from_depth(depth, INTRINSICS, pose=pose if posed else None)
    if form == "depth":
        return frame
    xyz = np.where(frame.valid[..., None], frame.xyz, rng.choice([0, np.inf, np.nan]))
    return Frame.from_points(xyz if form == "organised" else xyz.reshape(-1, 3), pose=frame.pose)


@pytest.mark.parametrize("posed", [False, True])
@pytest.mark.parametrize("form", ["depth", "organised", "unordered"])
def test_exactly_the_points_in_the_workspace_and_in_range_remain(form, posed):
    rng = np.random.default_rng(0)
    for _ in range(30):
        frame = build_random_frame(rng, form, posed)
        before, xyz = frame.xyz.copy(), transform_points(frame.pose if posed else np.eye(4), frame.xyz.astype(float))
        include, exclude = (
            [
                Box(center, rng.uniform(0.2, 2.5, 3), rotation=Rotation.from_rotvec(rng.normal(size=3)).as_matrix())
                for center in rng.choice(xyz[frame.valid], rng.integers(3))
            ]
            for _ in range(2)
        )
        near_m, far_m = rng.choice([0, 0.5]), rng.choice([0, 2.5])
        ranges_m = np.linalg.norm(frame.xyz, axis=-1)
        expected = (ranges_m >= near_m) & (ranges_m <= (far_m or 99))
        expected &= (sum(box.contains(xyz) for box in include) > 0) | (not include)
        expected &= sum(box.contains(xyz) for box in exclude) == 0

        cropped = Workspace(include, exclude).crop(frame, near_m, far_m)
        stored = Frame(cropped.depth, cropped.intrinsics, cropped.points, None, None)
        for candidate in (cropped, stored):
            np.testing.assert_array_equal(candidate.xyz, np.where(expected[..., None], before, np.nan))
        np.testing.assert_array_equal(frame.xyz, before)


def test_a_box_that_is_not_in_a_list_is_refused():
    with pytest.raises(ValueError, match="exclude must be a list of Box"):
        Workspace(exclude=Box([0, 0, 0], [1, 1, 1]))
