"""The embedding network of attMPTI (section 3.2.1), applied to each block of a frame."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from scipy.spatial import cKDTree
from torch import Tensor, nn

from fewshot3d_core.frame import Frame
from fewshot3d_core.methods.attmpti.blocks import build_block_channels, sample_points, split_blocks
from fewshot3d_core.methods.attmpti.dgcnn import Dgcnn, DgcnnSettings, NormedLinear, concatenate_context
from fewshot3d_core.methods.common.attention import SelfAttention
from fewshot3d_core.methods.common.features import PointFeatures
from fewshot3d_core.methods.support import SupportExample
from fewshot3d_core.settings import Settings

MIN_OBJECT_POINTS = 16
"""The sample of a support block keeps at least this many object points, if it has them."""
BACKGROUND_BLOCK_COUNT = 6
"""The number of an example's largest blocks without object points that add background features."""


class AttMptiEncoderSettings(Settings):
    kind: Literal["attmpti"] = "attmpti"
    block_m: PositiveFloat = 1.0
    block_points: PositiveInt = 2048
    backbone: DgcnnSettings = DgcnnSettings()
    levels: tuple[Literal["geometric", "semantic", "metric", "context"], ...] = Field(
        default=("geometric", "semantic", "metric"), min_length=1
    )
    """The features to concatenate. `context` is the input of the pre-training classifier, for the FT baseline."""
    attention: bool = True
    """If false, a linear layer replaces self-attention."""
    attention_width: PositiveInt = 64
    attention_dropout: float = Field(default=0.1, ge=0, lt=1)
    metric_widths: tuple[PositiveInt, PositiveInt] = (128, 64)

    def build(self) -> "AttMptiEncoder":
        return AttMptiEncoder(self)


@dataclass(frozen=True, eq=False)
class BlockPoints(PointFeatures):
    block_sizes: list[int]
    """The point count of each block. The points are ordered by block."""


class AttMptiEncoder(nn.Module):
    def __init__(self, settings: AttMptiEncoderSettings) -> None:
        super().__init__()
        self.settings = settings
        self.backbone = Dgcnn(settings.backbone)
        in_channels, (hidden_channels, out_channels) = settings.backbone.mlp_widths[-1], settings.metric_widths
        self.metric = nn.Sequential(
            NormedLinear(in_channels, hidden_channels, slope=0), NormedLinear(hidden_channels, out_channels, slope=1)
        )
        self.semantic = (
            SelfAttention(in_channels, settings.attention_width, settings.attention_dropout)
            if settings.attention
            else nn.Linear(in_channels, settings.attention_width, bias=False)
        )

    def forward(self, blocks: Tensor) -> Tensor:
        """Return the float32 features [B, N, C] of blocks [B, N, 9]."""
        if blocks.is_cpu and not self.training and len(blocks) > 1:  # one block's edges fit in the CPU cache
            return torch.cat([self(block) for block in blocks.split(1)])
        edge_features, semantic = self.backbone(blocks)
        levels = {
            "geometric": lambda: edge_features[0],
            "semantic": lambda: self.semantic(semantic),
            "metric": lambda: self.metric(semantic),
            "context": lambda: concatenate_context(edge_features, semantic),
        }
        return torch.cat([levels[name]().float() for name in self.settings.levels], -1)

    def encode(self, frame: Frame) -> BlockPoints:
        """Sample and embed each block, and map every input to its nearest sampled point."""
        xyz, color = _select_valid_points(frame)
        rng = np.random.default_rng(0)
        samples = [self._sample_block(block, rng) for block in split_blocks(xyz, self.settings.block_m)]
        sampled_xyz = xyz[np.concatenate(samples)]
        inverse_indices = np.full(frame.shape, len(sampled_xyz))
        inverse_indices[frame.valid] = cKDTree(sampled_xyz).query(xyz, workers=torch.get_num_threads())[1]
        features = self._embed_blocks(xyz, color, samples)
        block_sizes = [len(sample) for sample in samples]
        return BlockPoints(
            torch.from_numpy(sampled_xyz).to(features), features, torch.from_numpy(inverse_indices.ravel()), block_sizes
        )

    def encode_support(self, example: SupportExample) -> tuple[Tensor, Tensor]:
        """Return the features of the object [P, C] and of its background [Q, C]."""
        xyz, color = _select_valid_points(example.frame)
        mask, rng, samples = example.mask[example.frame.valid], np.random.default_rng(0), []
        blocks = sorted(split_blocks(xyz, self.settings.block_m), key=len, reverse=True)
        for block in blocks:
            if mask[block].any():
                sample = self._sample_block(block, rng)
                if mask[sample].sum() < MIN_OBJECT_POINTS:
                    sample = np.union1d(sample, rng.permutation(block[mask[block]])[:MIN_OBJECT_POINTS])
                samples.append(sample)
        empty_blocks = [block for block in blocks if not mask[block].any()]
        samples += [self._sample_block(block, rng) for block in empty_blocks[:BACKGROUND_BLOCK_COUNT]]
        features = self._embed_blocks(xyz, color, samples)
        is_foreground = torch.from_numpy(mask[np.concatenate(samples)]).to(features.device)
        background = features[~is_foreground]
        return features[is_foreground], background[:: 1 + len(background) // (2 * self.settings.block_points)]

    def _sample_block(self, block: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return block[sample_points(len(block), min(len(block), self.settings.block_points), rng)]

    def _embed_blocks(self, xyz: np.ndarray, color: np.ndarray | None, samples: list[np.ndarray]) -> Tensor:
        device = next(self.parameters()).device
        blocks = (build_block_channels(xyz[sample], None if color is None else color[sample]) for sample in samples)
        return torch.cat([self(torch.from_numpy(block)[None].to(device))[0] for block in blocks])


def _select_valid_points(frame: Frame) -> tuple[np.ndarray, np.ndarray | None]:
    return frame.posed_xyz()[frame.valid], None if frame.color is None else frame.color[frame.valid]
