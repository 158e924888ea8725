"""The image that a view gives to the backbone, and masks at the resolution of its patches."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional

from fewshot3d_core.geometry.point_grid import surface_normals
from fewshot3d_core.geometry.views import View


def get_backbone_image(view: View) -> Tensor:
    """Return the view's uint8 color image [H, W, 3], or a rendering of its surface normals if it has no color."""
    if view.image is not None:
        return view.image
    normals = functional.avg_pool2d(surface_normals(view.xyz[:, ::2, ::2], view.depth[::2, ::2]), 3, 1, 1)
    return (127.5 * (1 + normals)).permute(1, 2, 0).byte().contiguous()


def compute_cell_coverage(mask: Tensor, shape: Sequence[int]) -> Tensor:
    """Return the fraction of each cell of a grid of `shape` (rows, columns) that `mask` [h, w] covers."""
    return functional.adaptive_avg_pool2d(mask[None].float(), (shape[0], shape[1]))[0]
