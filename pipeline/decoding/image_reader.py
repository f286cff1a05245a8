"""Reads images with Pillow. A still is a video of one frame, and an animation is a video like any other."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from pipeline.decoding.errors import Cause, DecodeError
from pipeline.decoding.pictures import MAX_IMAGE_PIXELS, NumberedPictures, PillowPicture, check_size, on_white
from pipeline.decoding.sampling import Timeline

DRAFT_SIDE = 2048  # A huge JPEG is decoded at a reduced size, with both sides at least this long.
ANIMATED_FORMATS = ("PNG", "WEBP", "AVIF")  # The further frames of a JPEG or a TIFF are previews or pages.
# Browsers show a frame for 100 ms if the file asks for 10 ms or less.
MIN_MILLISECONDS, DEFAULT_MILLISECONDS = 10, 100

Image.MAX_IMAGE_PIXELS = None  # `check_size` replaces Pillow's lower limit.


class ImageReader:
    def __init__(self, path: Path, is_heic: bool = False) -> None:
        if is_heic:
            _register_heic()
        self._path, self.timeline = path, Timeline(np.zeros(1), 0.0)
        with _opened(path) as image:
            # An animated PNG may start with a still for viewers that cannot play it.
            self._first = int(image.info.get("default_image", False))
            frames = getattr(image, "n_frames", 1) if image.format in ANIMATED_FORMATS else 1
            durations = []
            for number in range(self._first, frames):
                image.seek(number)
                image.load()
                duration = image.info.get("duration", 0)
                durations.append(duration if duration > MIN_MILLISECONDS else DEFAULT_MILLISECONDS)
            if len(durations) > 1:
                edges = np.cumsum([0, *durations]) / 1000
                self.timeline = Timeline(edges[:-1], float(edges[-1]))
            self._still = None if self.timeline.end else _picture(image)

    def pictures(
        self, numbers: Sequence[int], deinterlace: bool = False, rough: bool = False
    ) -> NumberedPictures:
        if self._still:
            yield 0, self._still
            return
        with _opened(self._path) as image:
            for number in numbers:
                image.seek(self._first + number)
                yield number, _picture(image)

    def close(self) -> None:
        self._still = None


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    """Open an image, and turn the errors of reading it into DecodeError."""
    try:
        with Image.open(path) as image:
            check_size(image.height, image.width, MAX_IMAGE_PIXELS)
            image.draft(None, (DRAFT_SIDE, DRAFT_SIDE))
            yield image
    except (OSError, SyntaxError, ValueError, EOFError) as error:  # Pillow raises all four for bad bytes.
        if isinstance(error, OSError) and error.errno:
            raise
        if "truncated" in str(error).lower():
            raise DecodeError(Cause.TRUNCATED, "the image ends before its last row") from error
        raise DecodeError(Cause.DAMAGED, f"the image cannot be read ({error})") from error


def _picture(image: Image.Image) -> PillowPicture:
    """Return the image's current frame, upright and in RGB."""
    upright = ImageOps.exif_transpose(image) or image
    # For floats and 32-bit integers, the format does not say which value is white.
    if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
        upright = _as_bytes(upright)
    elif image.mode.startswith("I"):  # convert() would clip 16-bit grey to white.
        upright = Image.fromarray((np.asarray(upright).clip(0, 65535) >> 8).astype(np.uint8))
    return PillowPicture(on_white(upright) if upright.has_transparency_data else upright.convert("RGB"))


def _register_heic() -> None:
    try:
        from pillow_heif import register_heif_opener  # It is optional, as its wheel has GPL codecs.
    except ImportError as error:
        raise DecodeError(
            Cause.UNSUPPORTED, "it is a HEIC image, which needs `pip install pillow-heif`"
        ) from error
    register_heif_opener(thumbnails=False, decode_threads=1)


def _as_bytes(image: Image.Image) -> Image.Image:
    """Take 1 or 255 for white where the values allow it, and otherwise stretches their range."""
    values = np.asarray(image, np.float32)
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    if low >= 0 and high <= 255:
        low, high = 0, 1 if high <= 1 else 255
    scaled = (values - low) * (255 / (high - low or 1))
    return Image.fromarray(np.nan_to_num(scaled).round().clip(0, 255).astype(np.uint8))
