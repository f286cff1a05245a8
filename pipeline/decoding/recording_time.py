"""Reads when a video, a photograph or a sound file was recorded, from its tags."""

import re
import struct
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from PIL import ExifTags, Image

from pipeline.decoding.containers import open_container
from pipeline.decoding.files import IMAGE_KINDS, identify

# The first two hold local time. `creation_time` is in UTC, and a copy may have reset it.
CONTAINER_TAGS = ("com.apple.quicktime.creationdate", "date", "creation_time", "modification_date")
EXIF_TAGS = (ExifTags.Base.DateTimeOriginal, ExifTags.Base.DateTimeDigitized, ExifTags.Base.DateTime)
DATE_AND_TIME = re.compile(r"(\d{4})[-:](\d\d)[-:](\d\d)(?:[T ](\d\d)[-:.](\d\d)[-:.](\d\d))?")
# A device with no clock writes the first day of its calendar.
UNSET_DAYS = ("1904-01-01", "1970-01-01")


def recording_time(path: Path) -> str | None:
    """Return the time as the file states it, in ISO 8601 without a zone, or None if it states none."""
    stated = _exif_times(path) if identify(path) in IMAGE_KINDS else _container_times(path)
    for match in filter(None, map(DATE_AND_TIME.match, stated)):
        with suppress(ValueError):  # Some cameras write zeros.
            year, month, day, hour, minute, second = map(int, match.groups("0"))
            time = datetime(year, month, day, hour, minute, second).isoformat()
            if not time.startswith(UNSET_DAYS):
                return time
    return None


def _exif_times(path: Path) -> list[str]:
    details = {}
    with suppress(SyntaxError, ValueError, struct.error), Image.open(path) as image:  # EXIF may be damaged.
        exif = image.getexif()
        details = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
    return [str(details.get(tag, "")) for tag in EXIF_TAGS]


def _container_times(path: Path) -> list[str]:
    with open_container(path) as container:
        tags = {name.lower(): value for name, value in container.metadata.items()}
    if re.fullmatch(r"\d\d.\d\d.\d\d", tags.get("creation_time", "")):  # A Broadcast WAV has its day apart.
        tags["date"] = f"{tags.get('date')} {tags['creation_time']}"
    return [tags.get(name, "") for name in CONTAINER_TAGS]
