import numpy as np
import pytest
from PIL import Image

from fewshot3d_core.datasets.masks import read_mask

MASK = np.pad(np.ones((4, 6), bool), 3)
BLACK, WHITE, RED = (0, 0, 0), (255, 255, 255), (255, 0, 0)


def write_palette_image(path, indices, colors, **options):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(np.ravel(colors).tolist())
    image.save(path, **options)
    return path


@pytest.mark.parametrize("suffix", ["png", "gif", "bmp", "tif"])
@pytest.mark.parametrize("color", [WHITE, (128, 0, 0), (0, 0, 1)])
def test_a_palette_mask_is_read_by_color_in_either_index_order(tmp_path, suffix, color):
    for indices, colors in ((MASK, [BLACK, color]), (~MASK, [color, BLACK])):
        assert np.array_equal(read_mask(write_palette_image(tmp_path / f"m.{suffix}", indices, colors)) > 0, MASK)


def test_a_transparent_palette_entry_is_background(tmp_path):
    path = write_palette_image(tmp_path / "m.png", ~MASK, [BLACK, WHITE], transparency=1)
    assert np.array_equal(read_mask(path) > 0, MASK)


@pytest.mark.parametrize("colors", [[BLACK, (128, 0, 0), (0, 128, 0)], [WHITE, RED, RED]])
def test_colors_of_equal_brightness_stay_distinct(tmp_path, colors):
    indices = MASK * (1 + (np.arange(12) > 5))
    values = read_mask(write_palette_image(tmp_path / "m.png", indices, colors))
    assert len(np.unique(values[values > 0])) == 2


def test_an_image_over_the_pixel_limit_is_rejected(tmp_path):
    Image.new("1", (4097, 4096)).save(tmp_path / "m.png")
    with pytest.raises(ValueError, match="4097x4096"):
        read_mask(tmp_path / "m.png")
