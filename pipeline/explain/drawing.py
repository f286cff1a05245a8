"""Drawing primitives for explanations: colours, fonts, a canvas and the page layout."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, int, int]

PAGE_WIDTH = 900
MARGIN = 28
WIDTH = PAGE_WIDTH - 2 * MARGIN  # This is the width of a panel.
GAP = 8
TAG_HEIGHT = 18

BACKGROUND = (255, 255, 255)
FOREGROUND = (24, 30, 42)
MUTED = (98, 107, 122)
FAINT = (232, 235, 240)
BLUE = (37, 99, 212)
ORANGE = (226, 98, 12)

# Pillow's default font has little beyond ASCII, so other text uses the first of these that is installed.
LATIN_FONTS = ("DejaVuSans.ttf", "NotoSans-Regular.ttf", "Arial Unicode.ttf", "Arial.ttf")
CJK_FONTS = ("NotoSansCJK-Regular.ttc", "wqy-zenhei.ttc", "Hiragino Sans GB.ttc")
FIRST_CJK = "\u2e80"
OVERSAMPLING = 4  # Without oversampling, letters snap to whole pixels and "rn" reads as "m".


@dataclass(frozen=True)
class Panel:
    """One section of an explanation. The legend says how to read the picture, which is WIDTH pixels wide."""

    title: str
    legend: str
    picture: Image.Image


@cache
def _font(names: tuple[str, ...], size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    for name in names:
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)


def font_for(text: str, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    if text.isascii():
        return _font((), size)
    return _font(CJK_FONTS + LATIN_FONTS if max(text) >= FIRST_CJK else LATIN_FONTS, size)


def text_width(text: str, size: int) -> float:
    return font_for(text, size * OVERSAMPLING).getlength(text) / OVERSAMPLING


def tag_width(text: str) -> float:
    return text_width(text, 12) + 10


def blend(start: Colour, end: Colour, fraction: float) -> Colour:
    red, green, blue = (round(a + (b - a) * fraction) for a, b in zip(start, end, strict=True))
    return red, green, blue


def resize_to_fit(picture: Image.Image, width: float, height: float) -> Image.Image:
    """Resize the picture to fit the box, keeping its aspect ratio."""
    scale = min(width / picture.width, height / picture.height)
    size = (max(1, round(picture.width * scale)), max(1, round(picture.height * scale)))
    return picture.resize(size, Image.Resampling.LANCZOS)


def format_time(time: float) -> str:
    return f"{time:.1f} s"


class Canvas:
    def __init__(self, height: float, width: int = WIDTH) -> None:
        self.image = Image.new("RGB", (width, round(height)), BACKGROUND)
        self.draw = ImageDraw.Draw(self.image)

    def paste(self, picture: Image.Image, x: float, y: float) -> None:
        self.image.paste(picture, (round(x), round(y)))

    def fill(self, x: float, y: float, width: float, height: float, colour: Colour) -> None:
        self.image.paste(colour, (round(x), round(y), round(x + width), round(y + height)))

    def outline(self, x: float, y: float, width: float, height: float, colour: Colour, line: int) -> None:
        self.draw.rectangle((x, y, x + max(width - 1, 0), y + max(height - 1, 0)), None, colour, line)

    def bar(self, x: float, y: float, width: float, fraction: float, colour: Colour) -> None:
        """Draw a horizontal bar, centred on y and filled to `fraction` of its width."""
        self.fill(x, y - 4, width, 8, FAINT)
        self.fill(x, y - 4, width * fraction, 8, colour)

    def text(
        self,
        x: float,
        y: float,
        text: str,
        size: int,
        colour: Colour = FOREGROUND,
        align: str = "l",
        max_width: float = 0,
    ) -> None:
        """Draw a line of text, centred on y and aligned to x (l, m or r), shrunk to any `max_width`."""
        while max_width and size > 8 and text_width(text, size) > max_width:
            size -= 1
        width = text_width(text, size)
        large = Image.new("L", ((math.ceil(width) + 1) * OVERSAMPLING, 2 * size * OVERSAMPLING))
        font = font_for(text, size * OVERSAMPLING)
        ImageDraw.Draw(large).text((0, large.height / 2), text, 255, font, anchor="lm")
        left = x - width * {"l": 0, "m": 0.5, "r": 1}[align]
        self.image.paste(colour, (round(left), round(y) - size), large.reduce(OVERSAMPLING))

    def tag(self, x: float, y: float, text: str, colour: Colour) -> None:
        """Draw a small label on a solid background, so that it is legible on any picture."""
        self.fill(x, y, tag_width(text), TAG_HEIGHT, colour)
        self.text(x + 5, y + TAG_HEIGHT / 2, text, 12, BACKGROUND)


def wrap_text(text: str, size: int) -> list[str]:
    """Break text into lines that fit a panel, at spaces where there are any."""
    lines = [""]
    for character in text:
        lines[-1] += character
        if text_width(lines[-1], size) > WIDTH:
            line = lines.pop()
            lines += line.rsplit(" ", 1) if " " in line else [line[:-1], character]
    return [line for line in lines if line]


def paragraph(text: str, size: int, colour: Colour) -> Image.Image:
    lines, leading = wrap_text(text, size), round(size * 1.4)
    canvas = Canvas(len(lines) * leading)
    for row, line in enumerate(lines):
        canvas.text(0, (row + 0.5) * leading, line, size, colour)
    return canvas.image


def page(caption: str, origin: str, warning: str, panels: Sequence[Panel]) -> Image.Image:
    rule = Image.new("RGB", (WIDTH, 1), FAINT)
    # Each block is a pair of the space above it and its image.
    blocks = [(MARGIN - 6, paragraph(origin, 14, MUTED)), (0, paragraph(caption, 26, FOREGROUND))]
    blocks.append((0, paragraph(warning, 14, ORANGE)))
    for panel in panels:
        title, legend = paragraph(panel.title, 17, FOREGROUND), paragraph(panel.legend, 13, MUTED)
        blocks += [(16, rule), (14, title), (0, legend), (12, panel.picture)]
    canvas, y = Canvas(sum(space + block.height for space, block in blocks) + MARGIN, PAGE_WIDTH), 0
    for space, block in blocks:
        canvas.paste(block, MARGIN, y + space)
        y += space + block.height
    return canvas.image
