"""The reader interface, and the resizing and cropping that turn a decoded picture into a view's pixels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from PIL import Image

from pipeline.decoding.errors import Cause, DecodeError
from pipeline.decoding.sampling import Timeline
from pipeline.decoding.views import View

MAX_FRAME_PIXELS = 8192 * 8192
MAX_IMAGE_PIXELS = 16384 * 16384
MAX_ELONGATION = 100  # Resizing a sliver by its short side would make the long one enormous.


class DecodedPicture(Protocol):
    """One decoded frame, upright."""

    @property
    def size(self) -> tuple[int, int]:
        """The height and width in stored pixels."""

    @property
    def pixel_aspect(self) -> float:
        """A pixel's width over its height."""

    def resized(self, height: int, width: int, interpolation: str) -> np.ndarray:
        """Return antialiased RGB pixels, uint8 (height, width, 3)."""

    def shrunk(self, side: int) -> "DecodedPicture":
        """Return the picture, or a smaller one that is quicker to resize to this long side."""


NumberedPictures = Iterator[tuple[int, DecodedPicture]]


class MediaReader(Protocol):
    """An open media file."""

    timeline: Timeline

    def pictures(
        self, numbers: Sequence[int], deinterlace: bool = False, rough: bool = False
    ) -> NumberedPictures:
        """Yield (number, picture) for ascending numbers, with a neighbour in place of a lost frame.

        Call it only once. To deinterlace, the numbers must be consecutive. With `rough`, a reader may
        save time on detail that does not show in a thumbnail.
        """

    def close(self) -> None: ...


@dataclass(frozen=True)
class PillowPicture:
    image: Image.Image
    pixel_aspect: float = 1.0

    @property
    def size(self) -> tuple[int, int]:
        return self.image.height, self.image.width

    def resized(self, height: int, width: int, interpolation: str) -> np.ndarray:
        return np.asarray(self.image.resize((width, height), Image.Resampling[interpolation.upper()]))

    def shrunk(self, side: int) -> "PillowPicture":
        return self


def on_white(image: Image.Image) -> Image.Image:
    """Return an RGB image with white behind the transparent pixels, as viewers show it."""
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def check_size(height: int, width: int, max_pixels: int = MAX_FRAME_PIXELS) -> None:
    if height * width > max_pixels:
        raise DecodeError(Cause.TOO_LARGE, f"{width}x{height} is over the limit of {max_pixels:,} pixels")
    if max(height, width) > MAX_ELONGATION * min(height, width):
        raise DecodeError(Cause.TOO_LARGE, f"{width}x{height} is over {MAX_ELONGATION} times as long as wide")


class Renderer:
    """Renders one picture for each view, resizing it once for each distinct size."""

    def __init__(self, picture: DecodedPicture) -> None:
        self._picture = picture
        self._resized: dict[tuple[int, int, str], np.ndarray] = {}

    def render(self, view: View) -> np.ndarray:
        key = (*self._size_for(view), view.interpolation)
        if key not in self._resized:
            self._resized[key] = self._picture.resized(*key)
        pixels = _centre_crop(self._resized[key], *view.crop)
        return np.asarray(Image.fromarray(pixels).convert("L"))[..., None] if view.grey else pixels

    def _size_for(self, view: View) -> tuple[int, int]:
        if not isinstance(view.resize, int):
            return view.resize
        height, stored_width = self._picture.size
        width = stored_width * self._picture.pixel_aspect
        # The long side is rounded down, as in torchvision's Resize, which the backbones were evaluated with.
        long_side = int(view.resize * max(height, width) / min(height, width))
        return (view.resize, long_side) if height <= width else (long_side, view.resize)


def _centre_crop(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """Crop the centre, padding with black where the picture is smaller than the crop."""
    rows, columns = max(height - pixels.shape[0], 0), max(width - pixels.shape[1], 0)
    if rows or columns:
        pixels = np.pad(
            pixels, [(rows // 2, rows - rows // 2), (columns // 2, columns - columns // 2), (0, 0)]
        )
    top, left = round((pixels.shape[0] - height) / 2), round((pixels.shape[1] - width) / 2)
    return pixels[top : top + height, left : left + width]
