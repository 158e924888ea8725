"""Convolutional blocks of the proposal and descriptor networks."""

from torch import Tensor, nn
from torch.nn import functional


def build_convolution(in_channels: int, out_channels: int, stride: int = 1, kernel_size: int = 3) -> nn.Sequential:
    """Convolution, batch normalization and ReLU."""
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


class ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = build_convolution(channels, channels)
        self.second = build_convolution(channels, channels)[:2]
        nn.init.constant_(self.second.get_parameter("1.weight"), 0.2)

    def forward(self, features: Tensor) -> Tensor:
        return functional.relu(features + self.second(self.first(features)))


def build_stage(in_channels: int, out_channels: int, block_count: int) -> nn.Sequential:
    """Halve the resolution, then apply `block_count` residual blocks."""
    blocks = (ResidualBlock(out_channels) for _ in range(block_count))
    return nn.Sequential(build_convolution(in_channels, out_channels, 2), *blocks)
