"""Random parameters and noise for each image of a batch."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

HEIGHT, WIDTH = 480, 640
"""Of the color image. Depth, shadows and noise fields have half of each."""


@dataclass(frozen=True)
class BatchSampler:
    """Draws tensors [B, channels, 1, 1] from PyTorch's global generator."""

    batch_size: int
    device: torch.device

    def sample_uniform(self, low: float, high: float) -> Tensor:
        return torch.empty(self.batch_size, 1, 1, 1, device=self.device).uniform_(low, high)

    def sample_bernoulli(self, probability: float) -> Tensor:
        return self.sample_uniform(0, 1) < probability

    def sample_normal(self, channels: int = 1) -> Tensor:
        return torch.randn(self.batch_size, channels, 1, 1, device=self.device)

    def sample_field(self, cell_px: int, channels: int = 1) -> Tensor:
        """Gaussian noise [B, channels, HEIGHT / 2, WIDTH / 2] that is correlated over `cell_px`."""
        shape = (self.batch_size, channels, HEIGHT // 2 // cell_px, WIDTH // 2 // cell_px)
        return functional.interpolate(torch.randn(shape, device=self.device), scale_factor=cell_px, mode="bilinear")


def blur_images(images: Tensor, sigma_px: Tensor) -> Tensor:
    """A separable Gaussian with one `sigma_px` [B, 1, 1, 1] for each image [B, C, H, W]."""
    kernel = torch.exp(-0.5 * (torch.arange(-4, 5, device=images.device) / sigma_px.view(-1, 1).clamp_min(0.05)) ** 2)
    kernel = (kernel / kernel.sum(1, keepdim=True)).repeat_interleave(images.shape[1], 0)
    planes = functional.pad(images.flatten(0, 1)[None], (4, 4, 4, 4), mode="replicate")
    planes = functional.conv2d(planes, kernel[:, None, :, None], groups=len(kernel))
    return functional.conv2d(planes, kernel[:, None, None], groups=len(kernel)).view(images.shape)


def warp_images(images: Tensor, shift: Tensor, mode: str) -> Tensor:
    """Resample images [B, C, H, W] at an offset `shift` [B, 2, H or 1, W or 1], in pixels of the color image."""
    x, y = ((torch.arange(side, device=images.device) + 0.5) * 2 / side - 1 for side in images.shape[:1:-1])
    grid = torch.broadcast_tensors(x + shift[:, 0] * (2 / WIDTH), y[:, None] + shift[:, 1] * (2 / HEIGHT))
    return functional.grid_sample(images, torch.stack(grid, -1), mode, "border", align_corners=False)
