"""The steps from a view to described proposals. The two large networks run on the device, and the rest on the CPU."""

import copy
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fewshot3d_core.backbones import dinov2
from fewshot3d_core.geometry.frame_tensors import ViewCamera, compute_grid_shape
from fewshot3d_core.geometry.views import View
from fewshot3d_core.methods.common.fingerprint import hash_module
from fewshot3d_core.methods.default.instance.box_orientation import Boxes, fit_visible_boxes, name_axes
from fewshot3d_core.methods.default.instance.candidates import Masks, merge_proposals
from fewshot3d_core.methods.default.instance.descriptors import CellGrid, Descriptors, describe_cells, sample_cells
from fewshot3d_core.methods.default.instance.geometric_proposals import propose_by_geometry
from fewshot3d_core.methods.default.instance.images import RgbdImages
from fewshot3d_core.methods.default.instance.learned_proposals import decode_masks
from fewshot3d_core.methods.default.instance.networks import InstanceNetworks
from fewshot3d_core.methods.default.instance.proposal_network import ProposalMaps, build_proposal_input
from fewshot3d_core.runtime.onnx_sessions import OnnxSession, export_module
from fewshot3d_core.runtime.threads import submit_task

_PATCH_FRACTION = 0.3
"""The most patches that the image network is given, as a fraction of the view's."""
_MIN_PATCH_PRIORITY = 0.2
_GRAPH_VERSION = 1
"""Increment it when the proposal network's code changes."""

EmbedPatches = Callable[[Tensor, Tensor], Tensor]
"""From patches [1, T, 588] and their position embeddings [1, T, C] to the image network's features [T, C]."""


class ViewProposals(NamedTuple):
    """Class-agnostic object hypotheses. They overlap: a part and the whole may both be among them."""

    masks: Masks
    quality_features: Tensor
    quality_logits: Tensor
    grid: CellGrid


class DescribedMasks(NamedTuple):
    descriptors: Descriptors
    points: Tensor
    """[S, n, 3] samples, in the camera's frame."""
    normals: Tensor


class InstanceRuntime:
    """A snapshot of the networks for inference. Views are on the CPU."""

    def __init__(self, networks: InstanceNetworks, embed_patches: EmbedPatches, patch_count: int) -> None:
        self.heads = copy.deepcopy(networks).cpu()
        self._embed_patches, self._patch_count = embed_patches, patch_count
        self._network, self._device, self._session = networks.proposal_network, next(networks.parameters()).device, None
        if self._device.type == "cpu":
            export = partial(export_module, self._network, [torch.ones(1, 9, 208, 368)], (2, 3))
            self._session = OnnxSession(f"proposals-{hash_module(self._network, _GRAPH_VERSION)}", export)

    def propose_objects(self, view: View, min_quality: float = 0.03, max_count: int = 48) -> ViewProposals:
        """Return the best `max_count` of the geometric and the learned proposals."""
        get_geometric = submit_task(
            lambda depth: propose_by_geometry(depth.numpy(), view.camera.intrinsics.numpy()), view.depth
        )
        inputs = build_proposal_input(RgbdImages.from_view(view))
        output = self._network(inputs.to(self._device)).cpu() if self._session is None else self._session(inputs)[0]
        maps, geometric = ProposalMaps.from_output(output), get_geometric()
        grid = CellGrid.from_view(view, geometric)
        images, features = merge_proposals(geometric.masks, decode_masks(maps), maps, grid.points[2] > 0)
        logits, kept = self.heads.quality(features).topk(min(max_count, len(features)))
        kept = kept[logits.sigmoid() >= min_quality]
        return ViewProposals(Masks.from_images(images[kept.numpy()]), features[kept], logits[: len(kept)], grid)

    def describe_masks(self, view: View, grid: CellGrid, masks: Masks, priorities: Tensor) -> DescribedMasks:
        """Describe at least one mask. Masks with low `priorities` [S] are the first to lose image patches."""
        appearance = torch.zeros(len(priorities), dinov2.WIDTH)
        if view.image is not None:
            appearance = self._compute_appearance(view.image, masks, priorities)
        return DescribedMasks(*describe_cells(grid, sample_cells(masks, grid), appearance))

    def _compute_appearance(self, image: Tensor, masks: Masks, priorities: Tensor) -> Tensor:
        """Return `Descriptors.appearance`. The image network is given only the patches that the masks cover."""
        shape = compute_grid_shape(masks.shape[1] / masks.shape[0], self._patch_count)
        coverage = masks.compute_coverage(shape)
        priority = (coverage / coverage.amax(1, keepdim=True) * priorities[:, None]).amax(0)
        count = min(int((priority > _MIN_PATCH_PRIORITY).sum()), int(_PATCH_FRACTION * self._patch_count))
        patches = priority.topk(max(count, 1)).indices
        positions = dinov2.get_position_embeddings(*shape, patches.device)[:, patches]
        pixels = dinov2.extract_patches(image, *shape)[:, patches]
        features = self._embed_patches(pixels.to(self._device), positions.to(self._device)).cpu()
        return functional.normalize(coverage[:, patches].square() @ functional.normalize(features))

    def estimate_boxes(self, points: Tensor, normals: Tensor, prior_size_m: Tensor, camera: ViewCamera) -> Boxes:
        """Whole boxes in the pose's frame from `DescribedMasks`' samples. `prior_size_m` [S, 3] is 0 for no prior."""
        points, normals = points @ camera.rotation.T, normals @ camera.rotation.T
        boxes = self.heads.box_completion(fit_visible_boxes(points, normals), points, normals, prior_size_m)
        return name_axes(boxes._replace(center=boxes.center + camera.origin))
