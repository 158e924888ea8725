"""Latency statistics, relative to a reference network that is timed on the same machine."""

import timeit
from collections.abc import Sequence

import numpy as np
import torch

_WARM_UP_PASSES, _TIMED_PASSES = 4, 12


@torch.inference_mode()
def measure_reference_s() -> float:
    """Return the median CPU time of a float32 PyTorch pass through the 12 blocks of a ViT-S, on 353 tokens."""
    layer = torch.nn.TransformerEncoderLayer(
        d_model=384, nhead=6, dim_feedforward=1536, activation="gelu", batch_first=True, norm_first=True
    )
    encoder = torch.nn.TransformerEncoder(layer, num_layers=12, enable_nested_tensor=False).eval()
    tokens = torch.randn(1, 353, 384)
    durations_s = timeit.repeat(lambda: encoder(tokens), number=1, repeat=_WARM_UP_PASSES + _TIMED_PASSES)
    return float(np.median(durations_s[_WARM_UP_PASSES:]))


def summarize_timing(frame_s: Sequence[float], teach_s: Sequence[float], reference_s: float) -> dict[str, float]:
    """Return statistics in milliseconds, and `frame_ratio`. A statistic with no measurement is omitted."""
    durations_s = {"reference_ms": reference_s}
    if frame_s:
        durations_s |= {"frame_ms": float(np.mean(frame_s)), "frame_p95_ms": float(np.percentile(frame_s, 95))}
    if teach_s:
        durations_s["teach_ms"] = float(np.median(teach_s))
    ratio = {"frame_ratio": round(durations_s["frame_ms"] / reference_s, 2)} if frame_s else {}
    return {key: round(1000 * value, 1) for key, value in durations_s.items()} | ratio
