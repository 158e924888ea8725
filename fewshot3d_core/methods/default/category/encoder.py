"""Frozen image features, lifted onto the points."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from fewshot3d_core.backbones.backends import ImageEncoder
from fewshot3d_core.boxes import Box
from fewshot3d_core.frame import Frame
from fewshot3d_core.geometry.frame_tensors import as_tensor
from fewshot3d_core.geometry.regions import Regions
from fewshot3d_core.geometry.views import View, render_frame_views
from fewshot3d_core.methods.common.image_features import compute_cell_coverage, get_backbone_image
from fewshot3d_core.methods.common.prototypes import compute_multi_prototypes
from fewshot3d_core.methods.default.category.boundaries import Boundaries, compute_boundary_features
from fewshot3d_core.methods.default.category.descriptors import CategoryFeatures, build_category_features
from fewshot3d_core.methods.default.category.geometry_encoder import GeometryEncoder, compute_geometry_features
from fewshot3d_core.methods.default.category.lifted_points import BOUNDARY_COST_SCALES, LiftedPoints, concatenate
from fewshot3d_core.methods.default.category.object_clouds import is_object_cloud, render_object_views
from fewshot3d_core.methods.support import SupportExample
from fewshot3d_core.runtime.matmul import autocast_cpu
from fewshot3d_core.runtime.threads import single_threaded, submit_task
from fewshot3d_core.settings import Settings

_CROP_FRACTION = 0.625


class LiftedSettings(Settings):
    kind: Literal["lifted"] = "lifted"
    patches: int = Field(default=352, ge=16, description="Image patches for each view; 352 are 308x224 pixels")
    prototypes: int = Field(default=24, ge=1, description="Prototype count of an example's object")
    background_prototypes: int = Field(default=24, ge=1, description="Prototype count of its surroundings")
    boundary_width: int = Field(default=24, ge=1, description="Channels of the boundary network")
    geometry_width: int = Field(default=128, ge=4, description="Channels of the geometry encoder")
    geometry_blocks: int = Field(default=2, ge=0)

    def build(self) -> "LiftedEncoder":
        return LiftedEncoder(self)


class LiftedEncoder(ImageEncoder):
    """Computes image features and regions for a frame's points. Without color, DINOv2 receives a normal map."""

    def __init__(self, settings: LiftedSettings) -> None:
        super().__init__(settings.patches)
        self.settings = settings
        self.boundaries = Boundaries(settings.boundary_width)
        self.geometry = GeometryEncoder(settings.geometry_width, settings.geometry_blocks)

    def encode(self, frame: Frame) -> LiftedPoints:
        return self.apply_networks(self.lift_frame(frame))

    def lift_frame(self, frame: Frame) -> LiftedPoints:
        """Return the points with their DINOv2 features: the part of `encode` that has no trainable weights."""
        return self._lift_views(render_frame_views(frame, self.device_anchor.device))

    def _lift_views(self, views: list[View]) -> LiftedPoints:
        return self.add_image_features(LiftedPoints.from_views(views), views)

    def add_image_features(self, bare: LiftedPoints, views: list[View]) -> LiftedPoints:
        """Return `bare` with the DINOv2 features [F, C] of the images of its `views`."""
        grids = [self.extract_features(get_backbone_image(view)) for view in views]
        features = concatenate([grid.flatten(0, 1) for grid in grids], 0)
        return replace(bare, features=features, patch_grids=[(grid.shape[0], grid.shape[1]) for grid in grids])

    def apply_networks(self, points: LiftedPoints) -> LiftedPoints:
        """Add the predicted regions, and replace the features of colorless views by the geometry encoder's."""
        features, regions = [], submit_task(partial(self._regions, points), points.features)
        for point_grid, grid in zip(points.point_grids, points.split_patch_grids(points.features.float()), strict=True):
            if point_grid.color is None:
                geometry_features = compute_geometry_features(point_grid)
                with autocast_cpu(geometry_features):
                    grid = self.geometry(geometry_features[None], grid[None])[0]
            features.append(grid)
        return replace(points, features=concatenate([grid.flatten(0, 1) for grid in features], 0), regions=regions)

    @torch.no_grad()
    def _regions(self, points: LiftedPoints, features: Tensor) -> list[list[Regions]]:
        pairs = zip(points.point_grids, points.split_patch_grids(features.float()), strict=True)
        edges = [
            (point_grid, self.boundaries(compute_boundary_features(point_grid, grid)[None])[0])
            for point_grid, grid in pairs
        ]
        return [[Regions(point_grid, factor * costs) for point_grid, costs in edges] for factor in BOUNDARY_COST_SCALES]

    @single_threaded()
    def encode_support(self, example: SupportExample) -> CategoryFeatures:
        """Compute the prototypes and descriptors of an example with an upright box."""
        device, is_isolated = self.device_anchor.device, is_object_cloud(example)
        object_mask = as_tensor(example.mask.ravel()).to(device)
        views = render_object_views(example, device) if is_isolated else render_frame_views(example.frame, device)
        view, mask = max(
            ((view, view.project_mask(object_mask)) for view in views), key=lambda pair: int(pair[1].sum())
        )
        if not mask.any():
            raise ValueError("the marked object is hidden behind other points, or too small to be seen")
        points = self.apply_networks(self._lift_views([view]))
        others = (
            [] if view.image is None else [(view.image.flip(1), mask.flip(1)), _crop_around_object(view.image, mask)]
        )
        features = self.encode_object(
            points, mask, example.box, [(self.extract_features(image), own) for image, own in others]
        )
        return replace(features, background=features.background[:0]) if is_isolated else features

    def encode_object(
        self, points: LiftedPoints, mask: Tensor, box: Box, augmented_views: Sequence[tuple[Tensor, Tensor]] = ()
    ) -> CategoryFeatures:
        """Compute an object's features from one view's points, its `mask` [h, w], and (features, mask) pairs."""
        foreground, background = [], []
        for grid, object_mask in [(points.split_patch_grids(points.features)[0], mask), *augmented_views]:
            fraction = compute_cell_coverage(object_mask, grid.shape)
            foreground.append(grid[(fraction >= 0.6 * fraction.max()) & (fraction > 0)])
            background.append(grid[fraction <= 0.1 * fraction.max()])
        fraction = compute_cell_coverage(mask, points.point_grids[0].depth.shape).flatten()
        return build_category_features(
            compute_multi_prototypes(torch.cat(foreground), self.settings.prototypes),
            compute_multi_prototypes(torch.cat(background), self.settings.background_prototypes),
            points,
            fraction >= 0.6 * fraction.max(),
            box,
        )


def _crop_around_object(image: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Crop `image` [H, W, 3] and `mask` [h, w] to _CROP_FRACTION of each side, around the mask's centroid."""
    midpoint = (mask.nonzero().float().mean(0).nan_to_num().cpu() / torch.tensor(mask.shape)).tolist()
    for axis, at in enumerate(midpoint):
        start = min(max(at - _CROP_FRACTION / 2, 0), 1 - _CROP_FRACTION)
        image, mask = (
            whole.narrow(axis, int(start * whole.shape[axis]), max(int(_CROP_FRACTION * whole.shape[axis]), 1))
            for whole in (image, mask)
        )
    return image.contiguous(), mask
