"""Fonts and escaping for text that is drawn into images."""

import unicodedata
from functools import lru_cache

from PIL import Image, ImageDraw, ImageFont

_UNASSIGNED_CHARACTER = "\U0010ffff"


@lru_cache(maxsize=16)
def load_font(size_px: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Load DejaVu Sans (Latin, Greek, Cyrillic) if it is installed, and otherwise Pillow's built-in font."""
    try:
        return ImageFont.truetype("DejaVuSans.ttf", size_px)
    except OSError:
        return ImageFont.load_default(size_px)


def escape_caption(text: str) -> str:
    """Normalize `text` to NFC, and replace each character that cannot be drawn with its Python escape sequence."""
    return "".join(c if _is_drawable(c) else ascii(c)[1:-1] for c in unicodedata.normalize("NFC", text))


@lru_cache(maxsize=4096)
def _is_drawable(character: str) -> bool:
    # Pillow's basic layout engine would draw right-to-left scripts in reverse order.
    if not character.isprintable() or unicodedata.bidirectional(character) in ("R", "AL"):
        return False
    return character.isascii() or _render_glyph(character) != _render_glyph(_UNASSIGNED_CHARACTER)


def _render_glyph(character: str) -> bytes:
    image = Image.new("L", (48, 48))
    ImageDraw.Draw(image).text((16, 16), character, 255, load_font(16))
    return image.tobytes()
