"""A still image, read with Pillow as a video of one frame."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from pipeline.decoding.errors import Cause, DecodeError
from pipeline.decoding.pictures import MAX_IMAGE_PIXELS, NumberedPictures, PillowPicture, check_size, on_white
from pipeline.decoding.sampling import Timeline

DRAFT_SIDE = 2048  # a huge JPEG is decoded at a half or less, while both sides stay at least this long

Image.MAX_IMAGE_PIXELS = None  # check_size takes the place of Pillow's lower limit


class ImageReader:
    def __init__(self, path: Path, is_heic: bool = False) -> None:
        if is_heic:
            _register_heic()
        self.timeline = Timeline(np.zeros(1), 0.0)
        try:
            with Image.open(path) as image:
                check_size(image.height, image.width, MAX_IMAGE_PIXELS)
                image.draft(None, (DRAFT_SIDE, DRAFT_SIDE))
                image.load()
                upright = ImageOps.exif_transpose(image) or image
                self._image = _as_rgb(_as_bytes(upright) if has_open_range(image) else upright)
        except (OSError, SyntaxError, ValueError, EOFError) as error:  # Pillow raises all four for bad bytes
            if isinstance(error, OSError) and error.errno:
                raise
            if "truncated" in str(error).lower():
                raise DecodeError(Cause.TRUNCATED, "the image ends before its last row") from error
            raise DecodeError(Cause.DAMAGED, f"the image cannot be read ({error})") from error

    def pictures(self, numbers: Sequence[int], deinterlace: bool = False) -> NumberedPictures:
        return ((number, PillowPicture(self._image)) for number in numbers)

    def close(self) -> None:
        self._image.close()


def _register_heic() -> None:
    try:
        from pillow_heif import register_heif_opener  # an extra, since its wheel has codecs under the GPL
    except ImportError as error:
        raise DecodeError(
            Cause.UNSUPPORTED, "it is a HEIC image, which needs `pip install pillow-heif`"
        ) from error
    register_heif_opener(thumbnails=False, decode_threads=1)


def has_open_range(image: Image.Image) -> bool:
    """Whether its values are floats or 32-bit numbers, of which the format does not say which is white."""
    return image.mode == "F" or (image.mode == "I" and image.format == "TIFF")


def _as_bytes(image: Image.Image) -> Image.Image:
    """Takes 1 or 255 for white where the values allow it, and otherwise stretches their range."""
    values = np.asarray(image, np.float32)
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    if low >= 0 and high <= 255:
        low, high = 0, 1 if high <= 1 else 255
    scaled = (values - low) * (255 / (high - low or 1))
    return Image.fromarray(np.nan_to_num(scaled).round().clip(0, 255).astype(np.uint8))


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip to white
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    return on_white(image) if image.has_transparency_data else image.convert("RGB")
