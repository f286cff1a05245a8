"""Recognises files that stand in for the real one: Git LFS pointers and packed archives."""

import re
from pathlib import Path

HEAD_BYTES = 264
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z", ".rar")

_ARCHIVE = re.compile(
    rb"PK\x03\x04|\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]", re.S
)
_ZIPPED_FORMATS = (".xlsx", ".xlsm", ".npz")


def stand_in(path: Path) -> str:
    """Return what the file is and how to get the real one, or "" for an ordinary file."""
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    if head.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, and `git lfs pull` fetches the file itself"
    if _ARCHIVE.match(head) and path.suffix.lower() not in _ZIPPED_FORMATS:
        return "a packed archive, which you have to unpack first"
    return ""


def advice_on_archives(folder: Path) -> str:
    """Return a sentence about the archives in a folder or one level below it, or "" if there are none."""
    paths = [*folder.glob("[!.]*"), *folder.glob("[!.]*/[!.]*")]
    archives = sorted(path for path in paths if path.suffix.lower() in ARCHIVE_SUFFIXES)
    return f" It has packed archives, such as {archives[0].name}. Unpack them first." if archives else ""
