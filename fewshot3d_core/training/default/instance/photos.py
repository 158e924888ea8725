"""The photographs that simulated objects are textured with."""

from PIL import Image

from fewshot3d_core.datasets.dataset import DatasetConfig, open_dataset
from fewshot3d_core.simulation.tabletop.textures import Photos

_PHOTO_SIZE = (256, 192)


def load_photos(config: DatasetConfig) -> Photos:
    """Return the color images of a data set's frames. Its labels are not used."""
    colors = (scene.frame.color for scene in open_dataset(config) if scene.frame is not None)
    photos = [Image.fromarray(color).resize(_PHOTO_SIZE) for color in colors if color is not None and color.ndim == 3]
    if not photos:
        raise ValueError(f"photos must be a data set with color images, and {config.root} has none")
    return photos
