"""Intersects rays with primitives. Vectors are lists of three tensors, which the compiler fuses into one kernel."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fewshot3d_core.runtime.compilation import compile_on_cuda
from fewshot3d_core.simulation.tabletop.primitives import SOLID, TUBE, Primitives

NO_HIT = 1e4
_CHUNK_SIZE = 16
"""Primitives for each pass over the rays."""

Vector = Sequence[Tensor]


class SurfaceSamples(NamedTuple):
    """What N rays hit, as [B, channels, N]."""

    normal: Tensor
    albedo: Tensor
    instance: Tensor
    specularity: Tensor
    has_depth: Tensor


def normalize(vectors: Tensor) -> Tensor:
    """Unit vectors along dimension 1."""
    return vectors * ((vectors * vectors).sum(1, keepdim=True) + 1e-20).rsqrt()


def trace_rays(origins: Tensor, directions: Tensor, primitives: Primitives) -> tuple[Tensor, Tensor]:
    """The distance, in lengths of the direction, and the index [B, N] of the first hit of rays [B, 3, N]."""
    nearest = torch.full_like(directions[:, 0], NO_HIT)
    nearest_index = torch.zeros_like(nearest, dtype=torch.long)
    if directions.is_cpu:
        for scene, index in primitives.to_local.flatten(2).any(2).nonzero().tolist():
            primitive = Primitives(*(field[scene, index] for field in primitives))
            rays, distance = _trace_nearby_rays(origins[scene], directions[scene], primitive)
            is_nearer = distance < nearest[scene, rays]
            nearest[scene, rays[is_nearer]], nearest_index[scene, rays[is_nearer]] = distance[is_nearer], index
        return nearest, nearest_index
    for start in range(0, primitives.center.shape[1], _CHUNK_SIZE):
        chunk = Primitives(*(field[:, None, start : start + _CHUNK_SIZE].contiguous() for field in primitives))
        distance, index = _trace_chunk(origins, directions, chunk)
        nearest, nearest_index = (
            nearest.minimum(distance),
            torch.where(distance < nearest, index + start, nearest_index),
        )
    return nearest, nearest_index


@compile_on_cuda
def sample_surfaces(
    origins: Tensor, directions: Tensor, primitives: Primitives, index: Tensor, textures: Tensor
) -> SurfaceSamples:
    """The surface at the hits `index` [B, N] of `trace_rays`."""
    hit = Primitives(*(field[torch.arange(len(index), device=index.device)[:, None], index] for field in primitives))
    _, (x, y, z), face_gaps = _intersect(origins.unbind(1), directions.unbind(1), hit)
    least_gap = face_gaps[0].minimum(face_gaps[1]).minimum(face_gaps[2]).minimum(face_gaps[3])
    on_x, on_y, on_z, on_quadric = (gap <= least_gap for gap in face_gaps)
    gradient = (x, y, hit.quadric[..., 0] * z + hit.quadric[..., 1] / 2)
    local = [torch.where(on_quadric, own, on.float()) for own, on in zip(gradient, (on_x, on_y, on_z), strict=True)]
    normal = normalize(torch.stack(_multiply(hit.to_local.mT, local), 1))
    normal = normal * torch.where((normal * directions).sum(1, keepdim=True) > 0, -1, 1)

    # Objects wrap their texture once around z. Fixtures tile theirs at a metric scale.
    u = torch.where(on_x, 0.44 + 0.06 * y + 0.5 * (x > 0), 0.19 + 0.19 * x + 0.5 * (y > 0))
    u = torch.where(on_quadric, y.atan2(x) / (2 * torch.pi) + 0.5, torch.where(on_z, 0.3 + 0.15 * x + 0.4 * (z > 0), u))
    v = 0.5 - 0.5 * torch.where(on_z, y, z)
    tile_x, tile_y, tile_z = (value * count for value, count in zip((x, y, z), hit.tile_counts.unbind(-1), strict=True))
    u = torch.where(hit.tile_counts[..., 0] > 0, ((torch.where(on_x, tile_y, tile_x) / 2 + 0.4) % 2 - 1).abs(), u)
    v = torch.where(hit.tile_counts[..., 0] > 0, ((torch.where(on_z, tile_y, tile_z) + 0.6) % 2 - 1).abs(), v)
    texel = _sample_textures(textures, hit.texture_index.long(), u, v)
    albedo = torch.stack([torch.where(hit.color[..., 0] < 0, texel[i], hit.color[..., i]) for i in range(3)], 1) ** 2.2
    scalars = (value[:, None] for value in (hit.instance, hit.specularity, hit.has_depth))
    return SurfaceSamples(normal.nan_to_num(0), albedo, *scalars)


@compile_on_cuda
def _trace_chunk(origins: Tensor, directions: Tensor, chunk: Primitives) -> tuple[Tensor, Tensor]:
    distance, index = _intersect(origins[..., None].unbind(1), directions[..., None].unbind(1), chunk)[0].min(-1)
    return distance, index


def _trace_nearby_rays(origins: Tensor, directions: Tensor, primitive: Primitives) -> tuple[Tensor, Tensor]:
    """The indices of the rays [3, N] that cross one primitive's bounding sphere, and their distances to it."""
    offset, direction = (primitive.center[:, None] - origins).unbind(), directions.unbind()
    squared_radius = primitive.to_local.square().sum(1).reciprocal().sum()
    squared_gap = _dot(offset, offset) - _dot(offset, direction).square() / _dot(direction, direction)
    rays = (squared_gap < 1.1 * squared_radius).nonzero()[:, 0]
    origins = origins.expand_as(directions)
    return rays, _intersect(origins[:, rays].unbind(), directions[:, rays].unbind(), primitive)[0]


def _multiply(matrix: Tensor, vector: Vector) -> list[Tensor]:
    return [_dot(row.unbind(-1), vector) for row in matrix.unbind(-2)]


def _dot(first: Vector, second: Vector) -> Tensor:
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2]


def _intersect(origin: Vector, direction: Vector, primitives: Primitives) -> tuple[Tensor, Vector, Vector]:
    """Return the hit's distance, its point in the unit cube, and its distances to the three slabs and the quadric."""
    to_center = [center - start for center, start in zip(primitives.center.unbind(-1), origin, strict=True)]
    shift = _dot(to_center, direction) / _dot(direction, direction)  # starting beside the primitive keeps float32 exact
    start = _multiply(primitives.to_local, [shift * direction[i] - to_center[i] for i in range(3)])
    step = _multiply(primitives.to_local, direction)
    c, d, e = primitives.quadric.unbind(-1)

    def evaluate_quadric(point: Vector) -> Tensor:
        return point[0] * point[0] + point[1] * point[1] + (c * point[2] + d) * point[2] + e

    inverse = [1 / torch.where(value.abs() < 1e-6, 1e-6, value) for value in step]
    near, far = ([sign * inverse[i].abs() - start[i] * inverse[i] for i in range(3)] for sign in (-1, 1))
    a = step[0] * step[0] + step[1] * step[1] + c * step[2] * step[2] + 1e-6
    b = start[0] * step[0] + start[1] * step[1] + (c * start[2] + d / 2) * step[2]
    discriminant = b * b - a * evaluate_quadric(start)  # zero for padding, which is therefore never hit
    root = discriminant.clamp_min(0).sqrt()
    near, far = [*near, (-b - root) / a], [*far, (root - b) / a]
    entry = near[0].maximum(near[1]).maximum(near[2]).maximum(near[3])
    leave = far[0].minimum(far[1]).minimum(far[2]).minimum(far[3])

    # A ray that enters through an opening, inside its rim, hits the inner wall where it would leave.
    point, is_tube, is_open = (
        [start[i] + entry * step[i] for i in range(3)],
        primitives.opening == TUBE,
        primitives.opening != SOLID,
    )
    inside_rim = (evaluate_quadric(point) < -0.12 - 0.3 * is_tube) & (point[0].abs().maximum(point[1].abs()) < 0.96)
    enters_opening = (near[2] >= entry) & (is_tube | (is_open & (step[2] < 0))) & inside_rim
    leaves_opening = (far[2] <= leave) & (is_tube | (is_open & (step[2] > 0)))
    t = torch.where((leave + shift > 1e-3) & ~leaves_opening, leave, NO_HIT)
    t = torch.where((entry + shift > 1e-3) & ~enters_opening, entry, t)
    distance = torch.where((discriminant > 0) & (entry < leave), t + shift, NO_HIT)
    gaps = [(t - near[i]).abs().minimum((t - far[i]).abs()) for i in range(4)]
    return distance, [start[i] + t * step[i] for i in range(3)], gaps


def _sample_textures(textures: Tensor, index: Tensor, u: Tensor, v: Tensor) -> Vector:
    """Bilinear RGB from 0 to 1 at the coordinates `u` and `v`, from 0 to 1, of the textures [T, H, W, 3] at `index`."""
    rows, columns = textures.shape[1:3]
    u, v = u.nan_to_num(0).clamp(0, 1) * (columns - 1.001), v.nan_to_num(0).clamp(0, 1) * (rows - 1.001)
    corner, texels = (index * rows + v.long()) * columns + u.long(), textures.flatten(0, 2)

    def sample_row(start: Tensor, channel: int) -> Tensor:
        return torch.lerp(texels[start, channel].float(), texels[start + 1, channel].float(), u.frac())

    return [torch.lerp(sample_row(corner, i), sample_row(corner + columns, i), v.frac()) / 255 for i in range(3)]
