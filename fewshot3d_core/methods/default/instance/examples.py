"""Encodes a support example for the instance branch."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fewshot3d_core.geometry.fitting import fit_box
from fewshot3d_core.geometry.frame_tensors import as_tensor
from fewshot3d_core.methods.default.instance.candidates import Masks
from fewshot3d_core.methods.default.instance.descriptors import Descriptors
from fewshot3d_core.methods.default.instance.runtime import InstanceRuntime
from fewshot3d_core.methods.default.instance.views import render_instance_views
from fewshot3d_core.methods.support import EncodedSupport, NamedTensors, SupportExample, add_prefix, get_group

FEATURE_VERSION = 2
"""Increment it when a code change alters the output of `encode_example`."""
_TENSOR_GROUP = "instance"
_MIN_WHOLE_BOX_RATIO = 1.3


class InstanceExample(NamedTuple):
    """On the CPU."""

    descriptors: Descriptors
    size_m: Tensor
    """[1, 3] the whole object's estimated sides, longest first."""


def encode_example(runtime: InstanceRuntime, example: SupportExample) -> NamedTensors:
    """Describe the example in the view that shows most of it, among that view's proposals as a query would be."""
    selected, views = as_tensor(example.mask.ravel()), render_instance_views(example.frame)
    view, mask = max(((view, view.project_mask(selected)) for view in views), key=lambda pair: int(pair[1].sum()))
    proposals = runtime.propose_objects(view)
    has_depth = (proposals.grid.points[2] > 0).view(proposals.masks.shape)
    masks = Masks.from_images(
        np.concatenate([_downsample_mask(mask, has_depth)[None], proposals.masks.to_images() > 0])
    )
    priorities = functional.pad(proposals.quality_logits.sigmoid().sqrt(), (1, 0), value=2.0)
    descriptors, points, normals = runtime.describe_masks(view, proposals.grid, masks, priorities)
    size_m = runtime.estimate_boxes(points[:1], normals[:1], torch.zeros(1, 3), view.camera).size
    # A box that is clearly larger than the selected points was given for the whole object.
    visible = fit_box(view.xyz[:, mask].T.numpy())
    if example.box.size.prod() > _MIN_WHOLE_BOX_RATIO * visible.size.prod():
        size_m = torch.tensor(example.box.size, dtype=torch.float32)[None]
    tensors = {name: values[:1].clone() for name, values in descriptors._asdict().items()}
    return add_prefix(_TENSOR_GROUP, tensors | {"size_m": size_m.sort(descending=True).values})


def _downsample_mask(mask: Tensor, has_depth: Tensor) -> Tensor:
    """Return the cells with depth [h / 2, w / 2] that `mask` [h, w] covers, or the nearest one if it covers none."""
    if not (mask.any() and has_depth.any()):
        raise ValueError("the selected object is occluded by other points, or too small to be visible")
    if (coverage := functional.avg_pool2d(mask[None].float(), 2)[0] * has_depth).any():
        return coverage > coverage.max() / 2
    cells = has_depth.nonzero()
    row, column = cells[(cells - mask.nonzero().float().mean(0) / 2).norm(dim=1).argmin()]
    coverage[row, column] = 1
    return coverage > 0


def decode_example(support: EncodedSupport) -> InstanceExample:
    """Undo `encode_example`'s conversion to named tensors."""
    tensors = {name: tensor.cpu() for name, tensor in get_group(_TENSOR_GROUP, support.tensors).items()}
    size_m = tensors.pop("size_m")
    return InstanceExample(Descriptors(**tensors), size_m)
