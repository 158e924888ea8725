"""Self-attention over point features."""

from torch import Tensor, nn

from fewshot3d_core.runtime.matmul import linear


class SelfAttention(nn.Module):
    """Single-head attention over features [B, N, C] (attMPTI, figure 2)."""

    def __init__(self, in_channels: int, width: int, dropout: float) -> None:
        super().__init__()
        self.maps, self.dropout = nn.Linear(in_channels, 3 * width, bias=False), dropout

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = linear(x, self.maps.weight)[:, None].chunk(3, -1)
        dropout = self.dropout if self.training else 0.0
        return nn.functional.scaled_dot_product_attention(query, key, value, dropout_p=dropout)[:, 0]
