"""Examples, boxes and features as the bytes that a bank stores: safetensors, never a pickle."""

import zlib
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy

from fewshot3d_core.boxes import Box
from fewshot3d_core.frame import Frame

if TYPE_CHECKING:
    from fewshot3d_core.methods.support import NamedTensors

_FRAME_FIELDS = ("depth", "intrinsics", "points", "color", "pose")


def pack_example(frame: Frame, mask: np.ndarray) -> bytes:
    return zlib.compress(_pack_arrays(mask=mask, **{field: getattr(frame, field) for field in _FRAME_FIELDS}), 1)


def unpack_example(packed: bytes) -> tuple[Frame, np.ndarray]:
    arrays = safetensors.numpy.load(zlib.decompress(packed))
    # The constructor skips the plausibility checks of new input, which would alter or refuse an older bank's frames.
    frame, mask = Frame(*(arrays.get(field) for field in _FRAME_FIELDS)), arrays["mask"]
    if frame.points is None and (frame.depth is None or frame.intrinsics is None):
        raise ValueError("it has neither points nor depth with intrinsics")
    if mask.dtype != bool or mask.shape != frame.shape:
        raise ValueError("its mask is not a bool array of its frame's shape")
    return frame, mask


def pack_box(box: Box) -> bytes:
    return _pack_arrays(center=box.center, size=box.size, rotation=box.rotation)


def unpack_box(packed: bytes) -> Box:
    arrays = safetensors.numpy.load(packed)
    return Box(arrays["center"], arrays["size"], rotation=arrays["rotation"])


def pack_features(tensors: "NamedTensors") -> bytes:
    import safetensors.torch  # imported late, so that managing a bank does not load torch

    packed = safetensors.torch.save({name: value.cpu().contiguous().clone() for name, value in tensors.items()})
    return zlib.compress(packed, 0)  # for the checksum alone: one wrong bit in a feature could corrupt every class


def unpack_features(packed: bytes) -> "NamedTensors":
    import safetensors.torch

    return safetensors.torch.load(zlib.decompress(packed))


def _pack_arrays(**arrays: np.ndarray | None) -> bytes:
    return safetensors.numpy.save(
        {name: np.ascontiguousarray(array) for name, array in arrays.items() if array is not None}
    )
