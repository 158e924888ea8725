"""Runs DINOv2 with the fastest back end of a device: ONNX Runtime in int8 on a CPU, and PyTorch in float16 on a GPU."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewshot3d_core.backbones import dinov2
from fewshot3d_core.geometry.frame_tensors import compute_grid_shape
from fewshot3d_core.runtime.onnx_sessions import OnnxSession, export_module, quantize_matmuls

_GRAPH_VERSION = 1
"""Increment it when a code change alters the exported graph, so that cached graphs are exported again."""
_FLOAT_LAYER_COUNT = 5
"""The patch embedding and the first block stay in float32. In int8 they distort the features of untextured images."""


class ImageNetwork:
    """DINOv2 on one device. Any thread may call it."""

    backend: str
    device: torch.device

    def __call__(self, image: Tensor, rows: int, columns: int) -> Tensor:
        """Return the features [rows * columns, 384] of a uint8 image [H, W, 3] that is on the network's device."""
        return self.embed_patches(
            dinov2.extract_patches(image, rows, columns), dinov2.get_position_embeddings(rows, columns, image.device)
        )

    def embed_patches(self, patches: Tensor, positions: Tensor) -> Tensor:
        """Return the float32 features [T, 384] of `patches` [1, T, 588] at `positions` [1, T, 384], for any T >= 1."""
        raise NotImplementedError


class TorchNetwork(ImageNetwork):
    """PyTorch, in the precision `dtype`."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self._dtype = dtype
        self._network = dinov2.Dinov2().to(device, dtype)
        self.backend, self.device = f"PyTorch {str(dtype).removeprefix('torch.')}", device

    @torch.no_grad()
    def embed_patches(self, patches: Tensor, positions: Tensor) -> Tensor:
        return self._network(patches.to(self._dtype), positions.to(self._dtype))[0].float()


class OnnxNetwork(ImageNetwork):
    """ONNX Runtime on the CPU, with dynamic int8 quantization of the linear layers."""

    def __init__(self) -> None:
        self.backend, self.device = "ONNX Runtime int8", torch.device("cpu")
        dinov2.fetch_weights()  # the position embeddings need them even if the graph is cached
        self.session = OnnxSession(f"dinov2-{dinov2.REVISION[:8]}-{_GRAPH_VERSION}-int8", _export_quantized)

    def embed_patches(self, patches: Tensor, positions: Tensor) -> Tensor:
        return self.session(patches, positions)[0][0]


def create_image_network(device: torch.device) -> ImageNetwork:
    """Load DINOv2 for `device`. On a CPU it uses as many threads as PyTorch has at this call."""
    return OnnxNetwork() if device.type == "cpu" else TorchNetwork(device, torch.float16)


class ImageEncoder(nn.Module):
    """A module that owns a frozen DINOv2, which follows it between devices and is no part of its `state_dict`."""

    device_anchor: Tensor
    """An empty buffer on the module's device."""
    backend: str
    """Set by `warm_up`."""

    def __init__(self, patch_count: int) -> None:
        super().__init__()
        self._patch_count = patch_count
        self._image_network: ImageNetwork | None = None
        self.register_buffer("device_anchor", torch.zeros(0), persistent=False)

    @property
    def image_network(self) -> ImageNetwork:
        """DINOv2 on the module's device, loaded at the first access."""
        if self._image_network is None or self._image_network.device != self.device_anchor.device:
            self._image_network = create_image_network(self.device_anchor.device)
        return self._image_network

    def warm_up(self) -> None:
        """Load DINOv2 for the module's device, and run it once."""
        self.backend = self.image_network.backend
        self.extract_features(self.device_anchor.new_zeros(240, 320, 3, dtype=torch.uint8))

    def extract_features(self, image: Tensor) -> Tensor:
        """Return the L2-normalized patch features [rows, columns, 384] of a uint8 `image` [H, W, 3]."""
        rows, columns = compute_grid_shape(image.shape[1] / image.shape[0], self._patch_count)
        return functional.normalize(self.image_network(image, rows, columns), dim=1).view(rows, columns, -1)


def _export_quantized(path: Path) -> None:
    inputs = [torch.zeros(1, 16, width) for width in (3 * dinov2.PATCH_PX**2, dinov2.WIDTH)]
    export_module(dinov2.Dinov2(), inputs, [1], path)
    quantize_matmuls(path, _FLOAT_LAYER_COUNT)
