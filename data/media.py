"""Recognises media files, and locates the ones that annotations name."""

import logging
import os
import posixpath
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from data.errors import DataError
from data.splits import split_in_name

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".heic", ".heif", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
)
VIDEO_SUFFIXES = frozenset(
    {".3g2", ".3gp", ".asf", ".avi", ".dv", ".f4v", ".flv", ".gif", ".h264", ".hevc", ".m2ts", ".m2v"}
    | {".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".rm"}
    | {".rmvb", ".ts", ".vob", ".webm", ".wmv", ".y4m"}
)
MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES

logger = logging.getLogger(__name__)


def is_image(path: Path | str) -> bool:
    """Returns whether the name has an image suffix. A GIF counts as a video."""
    return _suffix(str(path)) in IMAGE_SUFFIXES


def has_media_suffix(name: str) -> bool:
    return _suffix(name) in MEDIA_SUFFIXES


def without_media_suffix(name: str) -> str:
    """Strips a media suffix: `a.b.mp4` gives `a.b`, and `a.b.c` is unchanged."""
    return name.rpartition(".")[0] if has_media_suffix(name) else name


def media_stem(path: str) -> str:
    return without_media_suffix(path.rpartition("/")[2])


def is_file(path: Path | str) -> bool:
    return os.path.isfile(path)  # noqa: PTH113  Path.is_file raises on a name that is too long


def is_hidden(name: str) -> bool:
    """Returns whether it is a hidden file, or one that macOS archives or an open workbook leave behind."""
    return name.startswith((".", "~$")) or name == "__MACOSX"


def find_media(folder: Path) -> list[Path]:
    """Returns every video and image in the folder and below, sorted."""
    return [folder / name for name in relative_media(folder)]


def relative_media(folder: Path) -> list[str]:
    """Returns what `find_media` does, as POSIX paths relative to the folder."""
    found: list[str] = []
    visited = set()
    # Large data sets are usually linked into place, so links are followed, each folder once.
    for parent, folders, files in os.walk(folder, followlinks=True):
        here = Path(parent)
        if here.resolve() in visited:
            folders.clear()
            continue
        visited.add(here.resolve())
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        prefix = "".join(f"{part}/" for part in here.relative_to(folder).parts)
        found += (prefix + name for name in files if has_media_suffix(name) and not is_hidden(name))
    return sorted(found)


class MediaFolder:
    """Finds the media that annotations name. The folder is listed once, and only when needed."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._has_warned = False

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in relative_media(self.root):
            index[_folded(media_stem(path))].append(path)
        return dict(index)

    def by_name(self, name: str, split: str | None = None, folder: str = "") -> str:
        """Locates a file of a published data set, which may have been unpacked anywhere and transcoded.

        It has this name's stem and kind (video or image). If there is none, the name is returned. Of several,
        it is the one in the given folder or the name's own, or else in one that is named after the split.
        """
        stem, wants_image = media_stem(name), is_image(name)
        matches = [
            path
            for path in self._by_stem.get(_folded(stem), ())
            if media_stem(path) == stem and is_image(path) == wants_image
        ]
        if len(matches) > 1:
            typed = posixpath.join(folder, without_media_suffix(name))
            fitting = [path for path in matches if _fits(typed, path)] or matches
            matches = [path for path in fitting if split and split_of_folders(path) == split] or fitting
        if len(matches) > 1:
            matches.sort(key=lambda path: (_suffix(path) != _suffix(name), path.count("/")))
            if not self._has_warned:
                self._has_warned = True
                logger.warning(
                    "%s holds both %s and %s, and the first is used. Choose a folder with --media-dir.",
                    *(self.root, *matches[:2]),
                )
        return matches[0] if matches else name

    def by_path(self, typed: str) -> str:
        """Returns the file at a POSIX path that a user typed, or the one file that the path can mean.

        The path may lack leading folders or its suffix, or be absolute on another machine. If no
        file fits, it is returned as it is.
        """
        if is_file(self.root / typed):
            return typed
        matches = [path for path in self._by_stem.get(_folded(media_stem(typed)), ()) if _fits(typed, path)]
        if len(matches) > 1:
            exact = [path for path in matches if media_stem(path) == media_stem(typed)] or matches
            matches = [path for path in exact if not is_image(path)] or exact  # not a video's thumbnail
        if len(matches) > 1:
            raise DataError(f"{typed!r} may be {matches[0]} or {matches[1]}. Write the whole path.")
        return matches[0] if matches else typed


def split_of_folders(path: str) -> str | None:
    """Returns the split in the name of a file's nearest folder that has one, such as `val2017`."""
    return next(filter(None, map(split_in_name, reversed(path.split("/")[:-1]))), None)


def _fits(typed: str, found: str) -> bool:
    if not has_media_suffix(typed):
        found = without_media_suffix(found)
    if _folded(f"/{found}").endswith(_folded(f"/{typed}")):
        return True
    # A relative a/1.mp4 that is absent must not become some other 1.mp4.
    is_absolute = posixpath.isabs(typed) or typed[1:3] == ":/"
    return is_absolute and _folded(typed).endswith(_folded(f"/{found}"))


def _folded(name: str) -> str:
    """Normalises a name, since Windows ignores letter case and macOS decomposes accents."""
    return unicodedata.normalize("NFC", name).casefold()


def _suffix(name: str) -> str:
    dot = name.rfind(".")
    return name[dot:].lower() if dot > 0 else ""
