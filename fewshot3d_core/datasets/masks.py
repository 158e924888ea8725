"""Reading an object's mask from an image or a NumPy file."""

from pathlib import Path

import numpy as np

from fewshot3d_core.datasets import files
from fewshot3d_core.files import translate_read_errors
from fewshot3d_core.images import decode_image


def read_mask(path: Path) -> np.ndarray:
    """Return an array that is nonzero on an image's opaque pixels or, without transparency, on its non-black pixels.

    Antialiased edges are thresholded at half the maximum. An image of several labels keeps one value for each,
    so that the mask validation of `add_support` rejects it.
    """
    if path.suffix.lower() == ".npy":
        return files.read_array(path)
    with translate_read_errors(path, "a mask image"):
        image = decode_image(path, "it")
        # A palette image's samples are indices, whose order says nothing about their colors.
        is_gray = image.mode in ("1", "L", "F") or image.mode.startswith("I")
        pixels = np.array(image if is_gray else image.convert("RGBA"))
    if not is_gray and pixels[..., 3].min() < 128:
        pixels, is_gray = pixels[..., 3], True
    intensity = pixels if is_gray else pixels[..., :3].max(-1)
    is_antialiased = intensity.max() > 200 and len(np.unique(intensity)) > 2 and intensity.min() <= 32
    if is_antialiased and np.mean(intensity[intensity > 32] < 0.8 * intensity.max()) < 0.25:
        return intensity > intensity.max() / 2
    return pixels if is_gray else pixels.view("<u4")[..., 0] & 0xFFFFFF
