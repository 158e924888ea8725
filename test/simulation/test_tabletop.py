import numpy as np
import pytest
import torch
from PIL import Image

from fewshot3d_core.simulation.tabletop import ray_tracing
from fewshot3d_core.simulation.tabletop.assets import place_shape, sample_assets
from fewshot3d_core.simulation.tabletop.primitives import (
    CUBOID,
    CYLINDER,
    ELLIPSOID,
    OPEN_TOP,
    TUBE,
    Part,
    Primitives,
    Shape,
)
from fewshot3d_core.simulation.tabletop.rendering import render_scenes
from fewshot3d_core.simulation.tabletop.scenes import sample_scenes

PHOTOS = [Image.fromarray(np.random.default_rng(0).integers(0, 255, (48, 64, 3), np.uint8))]


@pytest.mark.parametrize(
    ("part", "x", "expected_distance"),
    [
        (Part((0, 0, 0), (0.1, 0.1, 0.2), CUBOID), 0.09, 0.8),
        (Part((0, 0, 0), (0.1, 0.1, 0.1), ELLIPSOID), 0.06, 0.92),
        (Part((0, 0, 0), (0.1, 0.1, 0.1), ELLIPSOID), 0.11, ray_tracing.NO_HIT),
        (Part((0, 0, 0), (0.1, 0.1, 0.2), CYLINDER, opening=OPEN_TOP), 0.0, 1.2),
        (Part((0, 0, 0), (0.1, 0.1, 0.2), CYLINDER, opening=OPEN_TOP), 0.098, 0.8),
        (Part((0, 0, 0), (0.1, 0.1, 0.2), CYLINDER, opening=TUBE), 0.0, ray_tracing.NO_HIT),
    ],
)
def test_a_vertical_ray_hits_a_primitive_at_the_analytic_distance(part, x, expected_distance):
    arrays = place_shape(Shape.from_parts([part]), np.eye(3), np.zeros(3), np.zeros((1, 3)), 0)
    primitives = Primitives(*(torch.tensor(field, dtype=torch.float32)[None] for field in arrays))
    origin, direction = torch.tensor([[[x], [0], [1]]]), torch.tensor([[[0.0], [0], [-1]]])
    distance = ray_tracing.trace_rays(origin, direction, primitives)[0]
    assert float(distance.clamp_max(ray_tracing.NO_HIT)) == pytest.approx(expected_distance, abs=1e-3)


def test_culling_on_the_cpu_gives_the_hits_of_the_gpu_kernel():
    scenes = sample_scenes(np.random.default_rng(1), PHOTOS, 2)
    rays = torch.cat([0.8 * torch.rand(2, 2, 3000, generator=torch.manual_seed(0)) - 0.4, torch.ones(2, 1, 3000)], 1)
    origins, directions = scenes.camera_poses[:, :3, 3:], scenes.camera_poses[:, :3, :3] @ rays
    expected = ray_tracing._trace_chunk(
        origins, directions, Primitives(*(field[:, None] for field in scenes.primitives))
    )
    distance, index = ray_tracing.trace_rays(origins, directions, scenes.primitives)
    is_hit = expected[0] < 50
    assert (scenes.primitives.instance.gather(1, index)[is_hit] > 0).sum() > 50
    assert torch.allclose(distance[is_hit], expected[0][is_hit])


def test_the_rendered_points_of_an_object_lie_in_its_box():
    torch.manual_seed(0)
    scenes = sample_scenes(np.random.default_rng(0), PHOTOS, 1)
    frames, objects = render_scenes(scenes), scenes.objects
    (fx, fy, cx, cy), depth = frames.intrinsics[0], frames.depth[0, 0]
    rows, columns = torch.meshgrid(torch.arange(240), torch.arange(320), indexing="ij")
    points = torch.stack([(columns - cx) / fx * depth, (rows - cy) / fy * depth, depth], -1)
    is_used = (frames.instances[0, 0, ::2, ::2] > 0) & (depth > 0)
    index = frames.instances[0, 0, ::2, ::2][is_used].long() - 1
    local = ((points[is_used] - objects.center[0, index])[:, None] @ objects.rotation[0, index])[:, 0]
    assert len(index) > 300
    assert (local.abs() < objects.size[0, index] / 2 + 0.015).all(1).float().mean() > 0.8


def test_a_pool_holds_look_alikes_that_differ_in_size_or_in_appearance_alone():
    assets = sample_assets(np.random.default_rng(0), PHOTOS, 60)
    assert len({(asset.shape_id, asset.appearance_id) for asset in assets}) == 60
    assert len({asset.shape_id for asset in assets}) < 55
    assert len({asset.appearance_id for asset in assets}) < 58
