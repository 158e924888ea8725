"""Upright boxes as regression targets."""

import numpy as np

from fewshot3d_core.boxes import Box


def box_to_array(box: Box) -> np.ndarray:
    """Return an upright box as float32 [7]: center, longer side, shorter side, height, and the longer side's yaw."""
    length, width, height = box.size
    yaw = box.yaw + (np.pi / 2 if width > length else 0)
    return np.array([*box.center, max(length, width), min(length, width), height, yaw], np.float32)
