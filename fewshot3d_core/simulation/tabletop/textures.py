"""Random palettes and textures: plain materials, photographs and printed packaging."""

import colorsys
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

from fewshot3d_core.simulation.tabletop.primitives import sample_log_uniform

TEXTURE_HEIGHT, TEXTURE_WIDTH = 96, 192
_WORD_COUNT = 400
_BILINEAR = Image.Resampling.BILINEAR

Photos = Sequence[Image.Image]
Color = tuple[int, ...]


def sample_palette(rng: Generator) -> np.ndarray:
    """RGB [5, 3] from 0 to 1: the dominant color, three accents, and the gray of metal or paper."""
    return np.array([*(_sample_color(rng) for _ in range(4)), np.full(3, rng.uniform(0.45, 0.9))])


def sample_texture(rng: Generator, palette: np.ndarray, photos: Photos, plain_probability: float) -> np.ndarray:
    """A uint8 image [TEXTURE_HEIGHT, TEXTURE_WIDTH, 3]. Its width wraps around an object: front, side, back, side."""
    if rng.random() < plain_probability:
        return _sample_material(rng, palette)
    if rng.random() < 0.15:
        return np.asarray(_crop_photo(rng, photos, TEXTURE_WIDTH, TEXTURE_HEIGHT))
    return _sample_packaging(rng, palette, photos)


def _sample_color(rng: Generator) -> np.ndarray:
    if rng.random() < 0.3:
        gray = (0.08, 0.2, 0.5, 0.8, 0.92, 0.92)[rng.integers(6)]
        return np.clip(gray + rng.normal(0, 0.04) + rng.normal(0, 0.02, 3), 0.02, 1)
    hue = rng.random() if rng.random() < 0.6 else rng.uniform(-0.03, 0.18) % 1
    return np.array(colorsys.hsv_to_rgb(hue, rng.uniform(0.04, 1) ** 0.6, rng.uniform(0.04, 1) ** 0.5))


def _sample_noise(rng: Generator, max_cell_count: int) -> np.ndarray:
    """Smooth, possibly anisotropic noise [TEXTURE_HEIGHT, TEXTURE_WIDTH, 1] from -1 to 1."""
    cells = rng.integers(0, 255, sample_log_uniform(rng, 2, max_cell_count, 2).astype(int), np.uint8)
    image = Image.fromarray(cells).resize((TEXTURE_WIDTH, TEXTURE_HEIGHT), _BILINEAR)
    return np.asarray(image, np.float32)[..., None] / 128 - 1


def _sample_material(rng: Generator, palette: np.ndarray) -> np.ndarray:
    color = (255 * palette[0]).astype(np.float32)
    if rng.random() < 0.2:  # patches of a second color, as on fruit
        color = color + (127 * rng.random() * (palette[1] - palette[0])).astype(np.float32) * _sample_noise(rng, 8)
    grain = 1 + float(sample_log_uniform(rng, 0.01, 0.3)) * _sample_noise(rng, 150)
    return (color * grain).clip(0, 255).astype(np.uint8)


def _crop_photo(rng: Generator, photos: Photos, width: int, height: int) -> Image.Image:
    photo = photos[int(rng.integers(len(photos)))]
    crop_width, crop_height = (int(side * rng.uniform(0.15, 0.8)) for side in photo.size)
    left, top = int(rng.integers(photo.width - crop_width)), int(rng.integers(photo.height - crop_height))
    crop = photo.resize((width, height), _BILINEAR, (left, top, left + crop_width, top + crop_height))
    if rng.random() < 0.3:
        crop = Image.merge("RGB", [crop.getchannel(int(channel)) for channel in rng.permutation(3)])
    is_enhanced = rng.random() < 0.7
    return ImageEnhance.Color(ImageOps.autocontrast(crop, 3)).enhance(rng.uniform(1, 3.5)) if is_enhanced else crop


@cache
def _render_text(index: int) -> Image.Image:
    """The alpha mask of a bold word, a paragraph or a bar code, determined by `index`."""
    rng = np.random.default_rng(index)
    if index % 10 == 0:
        return Image.fromarray(255 * rng.integers(0, 2, (1, 30), np.uint8))
    line_count, length = (int(rng.integers(3, 9)), 16) if index % 10 < 4 else (1, rng.integers(3, 9))
    text = "\n".join("".join(map(chr, rng.integers(65, 123, length))) for _ in range(line_count))
    font, mask = ImageFont.load_default(8 if line_count > 1 else 22), Image.new("L", (160, 100))
    ImageDraw.Draw(mask).text((3, 3), text, 255, font, spacing=1, stroke_width=int(line_count == 1 and index % 3 > 0))
    return mask.crop(mask.getbbox()).rotate(rng.choice([0, 0, 0, 90, rng.normal(0, 12)]), _BILINEAR, expand=True)


def _draw_element(rng: Generator, image: Image.Image, colors: list[Color], photos: Photos) -> None:
    """Draw one shape, photograph, word or information panel at a random position."""
    left, top = int(rng.integers(-10, TEXTURE_WIDTH - 10)), int(rng.integers(-10, TEXTURE_HEIGHT - 10))
    width, height = (int(side) for side in sample_log_uniform(rng, [10, 7], [70, 55]))
    draw, color, kind = ImageDraw.Draw(image), colors[rng.integers(1, 5)], rng.integers(10)
    rectangle = (left, top, left + width, top + height)
    if kind < 2:
        (draw.rectangle, draw.ellipse)[kind](rectangle, color, colors[rng.integers(5)], int(rng.integers(3)))
    elif kind < 4:
        mask = Image.new("L", (width, height), 255 * int(kind == 2))
        ImageDraw.Draw(mask).ellipse((0, 0, width, height), 255)
        image.paste(_crop_photo(rng, photos, width, height), (left, top), mask)
    else:
        if kind == 4:
            draw.rectangle(rectangle, (int(rng.integers(200, 250)),) * 3)
            color = (30, 30, 30)
        image.paste(color, (left, top), _render_text(int(rng.integers(_WORD_COUNT))).resize((width, height), _BILINEAR))


def _sample_packaging(rng: Generator, palette: np.ndarray, photos: Photos) -> np.ndarray:
    colors = [tuple(int(255 * value) for value in color) for color in palette]
    image = Image.fromarray(_sample_material(rng, palette))
    draw = ImageDraw.Draw(image)
    for _ in range(rng.integers(0, 3)):
        top = int(rng.integers(-20, TEXTURE_HEIGHT))
        draw.rectangle((0, top, TEXTURE_WIDTH, top + int(rng.integers(3, 45))), colors[rng.integers(1, 4)])
    for _ in range(rng.integers(2, 22)):
        _draw_element(rng, image, colors, photos)
    if rng.random() < 0.45:  # the back repeats the front
        image.paste(image.crop((0, 0, TEXTURE_WIDTH // 2, TEXTURE_HEIGHT)), (TEXTURE_WIDTH // 2, 0))
    if rng.random() < 0.3:  # one side is a table of contents
        left = round(TEXTURE_WIDTH * rng.choice([0.38, 0.88]))
        draw.rectangle((left, 10, left + 22, 85), colors[4])
        image.paste((40, 40, 40), (left, 10), _render_text(10 * int(rng.integers(40)) + 1).resize((22, 75), _BILINEAR))
    return np.asarray(image)
