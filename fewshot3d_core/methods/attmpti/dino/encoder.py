"""Centered DINOv2 patch features of a frame's views."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from fewshot3d_core.backbones import dinov2
from fewshot3d_core.backbones.backends import ImageEncoder
from fewshot3d_core.geometry.frame_tensors import as_tensor
from fewshot3d_core.geometry.views import View, render_frame_views
from fewshot3d_core.methods.common.features import SupportFeatures, get_sorted_extents
from fewshot3d_core.methods.common.image_features import compute_cell_coverage, get_backbone_image
from fewshot3d_core.methods.common.prototypes import compute_multi_prototypes
from fewshot3d_core.methods.support import SupportExample
from fewshot3d_core.settings import Settings

_MIN_FOREGROUND_COVERAGE, _MAX_BACKGROUND_COVERAGE = 0.6, 0.1
"""Thresholds on the mask's coverage of a patch, as fractions of its maximum over all patches."""


class DinoEncoderSettings(Settings):
    kind: Literal["dino"] = "dino"
    patches: int = Field(default=352, ge=16)
    """The number of image patches in each view; 352 are 308x224 pixels."""
    background_prototypes: int = Field(default=24, ge=1)
    """The number of prototypes of the rest of an example's view."""


class DinoEncoder(ImageEncoder):
    """The backbone is frozen and is not in the checkpoint. A view without color is encoded by its surface normals."""

    feature_means: Tensor
    """[2, C] the mean unit feature of the training frames, without and with color."""

    def __init__(self, settings: DinoEncoderSettings) -> None:
        super().__init__(settings.patches)
        self.settings = settings
        self.register_buffer("feature_means", torch.zeros(2, dinov2.WIDTH))

    def center_features(self, features: Tensor, colored: bool) -> Tensor:
        """Subtract the mean feature of that color mode from `features` [..., C], and L2-normalize."""
        return functional.normalize(features - self.feature_means[int(colored)], dim=-1)

    def forward(self, view: View) -> Tensor:
        """Return the centered unit features [rows, columns, C] of a view."""
        return self.center_features(self.extract_features(get_backbone_image(view)), view.image is not None)

    def encode_support(self, example: SupportExample) -> SupportFeatures:
        """Return the object's patch features and background prototypes, from the view with most of its pixels."""
        device = self.feature_means.device
        input_mask = as_tensor(example.mask.ravel()).to(device)
        masks = ((view, view.project_mask(input_mask)) for view in render_frame_views(example.frame, device))
        view, mask = max(masks, key=lambda pair: int(pair[1].sum()))
        if not mask.any():
            raise ValueError("the selected object covers no pixel of any view: it is occluded or too small")
        features = self(view)
        coverage = compute_cell_coverage(mask, features.shape)
        foreground = features[coverage >= _MIN_FOREGROUND_COVERAGE * coverage.max()]
        background = features[coverage <= _MAX_BACKGROUND_COVERAGE * coverage.max()]
        prototypes = compute_unit_prototypes(background, self.settings.background_prototypes)
        return SupportFeatures(foreground, prototypes, get_sorted_extents(example.box.upright()))


def compute_unit_prototypes(features: Tensor, count: int) -> Tensor:
    """Return at most `count` L2-normalized multi-prototypes [P, C] of `features` [N, C]."""
    return functional.normalize(compute_multi_prototypes(features, count), dim=1)
