"""Detects a file's type and truncation from its bytes, before any decoder opens it."""

import re
import struct
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from data.stand_ins import stand_in
from pipeline.decoding.errors import Cause, DecodeError

# The first match names the kind. Extensions count for little, since downloads often have the wrong one.
SIGNATURES = {
    "image": rb"\xff\xd8\xff|\x89PNG|BM....\0\0\0\0|II[*+]\0|MM\0[*+]|P[1-6]\s|....ftypavif",
    "webp": rb"RIFF....WEBP",
    "heic": rb"....ftyp(heic|heix|heim|heis|hevc|msf1|mif1)",
    "text": rb"(\xef\xbb\xbf)?\s*(#EXTM3U|ffconcat|\[playlist\]|v=0|<)",
    "mp4": rb"....(ftyp|moov|mdat|free|wide|skip)",
    "avi": rb"RIFF....AVI ",
    "matroska": rb"\x1a\x45\xdf\xa3",
    "flv": rb"FLV\x01",
    "asf": rb"\x30\x26\xb2\x75",
    "gif": rb"GIF8",
    "mpeg": rb"\0\0\x01\xba",
}
IMAGE_KINDS = ("image", "webp", "heic")
# By its bytes, a stream of JPEGs is like a photo that holds its previews.
MJPEG_SUFFIXES = (".mjpeg", ".mjpg")


def identify(path: Path) -> str:
    """Return a key of SIGNATURES or "other". Raises DecodeError if the file cannot be complete media."""
    if not path.exists():
        raise DecodeError(Cause.MISSING, "there is no such local file")
    if not path.is_file():
        raise DecodeError(Cause.NOT_MEDIA, "it is a folder, pipe or device rather than a file")
    size = path.stat().st_size
    if size == 0:
        raise DecodeError(Cause.EMPTY, "it has 0 bytes")
    with path.open("rb") as file:
        head = file.read(64)
        kind = next((name for name, start in SIGNATURES.items() if re.match(start, head, re.DOTALL)), "other")
        declared = DECLARED_SIZES[kind](file, size) if kind in DECLARED_SIZES else size
    if kind == "text":
        raise DecodeError(Cause.NOT_MEDIA, "it is a playlist or a web page, and its links are not followed")
    if kind == "other" and (what := stand_in(path)):
        raise DecodeError(Cause.NOT_MEDIA, f"it is {what}")
    if declared > size:
        raise DecodeError(Cause.TRUNCATED, f"it has {size:,} bytes of at least {declared:,}")
    return "mjpeg" if kind == "image" and path.suffix.lower() in MJPEG_SUFFIXES else kind


def _mp4_size(file: BinaryIO, size: int) -> int:
    """Return the size that the top-level boxes declare. Each starts with its length and its name."""
    offset, has_index = 0, False
    while offset + 8 <= size:
        file.seek(offset)
        header = file.read(16)
        length, name = int.from_bytes(header[:4]), header[4:8]
        if length == 1:
            length = int.from_bytes(header[8:])
        has_index |= name == b"moov"
        if offset + length > size and name in (b"moov", b"moof", b"mdat"):
            return offset + length
        if length < 8:  # The box runs to the end of the file, or this is a camera's trailer.
            break
        offset += length
    if not has_index:
        raise DecodeError(Cause.TRUNCATED, "it ends before its index (the moov box)")
    return size


def _riff_size(file: BinaryIO, size: int) -> int:
    """Return the size that the RIFF chunks declare. An AVI has one chunk for each gigabyte."""
    offset = file.seek(0)
    while file.read(4) == b"RIFF":
        length = int.from_bytes(file.read(4), "little")
        if length == 0xFFFFFFFF:  # The file was written to a pipe, so its length was never filled in.
            return size
        offset = file.seek(offset + 8 + length)
    return offset


def _matroska_size(file: BinaryIO, size: int) -> int:
    """Return the size that the EBML header and segment declare. Live recordings leave it unknown."""
    offset = 0
    for _ in ("header", "segment"):
        file.seek(offset + 4)
        field = file.read(8)
        if not field:
            return offset + 5
        width = 9 - field[0].bit_length()  # Leading zeros give the number of bytes in the length.
        unknown = (1 << 7 * width) - 1
        length = int.from_bytes(field[:width]) & unknown
        if length == unknown:
            return size
        offset += 4 + width + length
    return offset


def _flv_size(file: BinaryIO, size: int) -> int:
    """Return the metadata's "filesize", if the writer gave one."""
    file.seek(0)
    field = re.search(rb"\0\x08filesize\0(.{8})", file.read(4096), re.DOTALL)
    return int(struct.unpack(">d", field[1])[0]) if field else size


def _asf_size(file: BinaryIO, size: int) -> int:
    """Return the size in the File Properties object, 40 bytes past the start of its GUID."""
    file.seek(0)
    field = re.search(rb"\xa1\xdc\xab\x8c\x47\xa9\xcf\x11.{32}(.{8})", file.read(4096), re.DOTALL)
    return int.from_bytes(field[1], "little") if field else size


# Byte counts tell a truncated file from a complete one whose header overstates its frames or duration.
DECLARED_SIZES: dict[str, Callable[[BinaryIO, int], int]] = {
    "mp4": _mp4_size,
    "avi": _riff_size,
    "webp": _riff_size,
    "matroska": _matroska_size,
    "flv": _flv_size,
    "asf": _asf_size,
}
