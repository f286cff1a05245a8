"""Recognises media files, lists a folder's media, and locates the files that annotations name."""

import logging
import os
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from data.errors import DataError
from data.litter import (
    EXPORT_FILE,
    ONLY_SOUND,
    OUTPUT_MARKER,
    SUFFIX_CAUSES,
    exported_files,
    is_copy,
    litter_cause,
)
from data.names import printable_name
from data.splits import split_in_name

IMAGE_SUFFIXES = frozenset(
    {".apng", ".avif", ".bmp", ".heic", ".heif", ".hif", ".insp", ".jfif", ".jif", ".jpe", ".jpeg", ".jpg"}
    | {".jps", ".mpo", ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"}
)
VIDEO_SUFFIXES = frozenset(
    {".264", ".265", ".360", ".3g2", ".3gp", ".3gp2", ".3gpp", ".amv", ".asf", ".avc", ".avi", ".dif"}
    | {".divx", ".dv", ".dvr-ms", ".evo", ".f4v", ".flv", ".gif", ".h264", ".h265", ".hevc", ".insv", ".ismv"}
    | {".ivf", ".m1v", ".m2p", ".m2t", ".m2ts", ".m2v", ".m4v", ".mj2", ".mjpeg", ".mjpg", ".mk3d", ".mkv"}
    | {".mod", ".mov", ".mp4", ".mpe", ".mpeg", ".mpg", ".mpv", ".mqv", ".mts", ".mxf", ".nut", ".obu"}
    | {".ogm", ".ogv", ".osv", ".qt", ".rm", ".rmvb", ".tod", ".tp", ".trp", ".ts", ".vob", ".vro", ".webm"}
    | {".wmv", ".wtv", ".xvid", ".y4m"}
)
MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
# Most files with these suffixes are not videos. Those that are hold Theora, or MPEG as on a Video CD.
_SHARED_SUFFIXES = (".dat", ".ogg", ".ogx")
_VIDEO_SIGNATURE = re.compile(rb"OggS.*\x80theora|RIFF....CDXA|\0\0\x01\xba", re.DOTALL)

UNLISTABLE = "it cannot be listed"
_TO_READ_IT = "; to read it anyway, name this folder on the command line"

logger = logging.getLogger(__name__)


def is_image(path: Path | str) -> bool:
    """Return whether the name has an image suffix. A GIF counts as a video."""
    return _suffix(str(path)) in IMAGE_SUFFIXES


def has_media_suffix(name: str) -> bool:
    return _suffix(name) in MEDIA_SUFFIXES


def without_media_suffix(name: str) -> str:
    """Strip a media suffix: `a.b.mp4` gives `a.b`, and `a.b.c` is unchanged."""
    return name.rpartition(".")[0] if has_media_suffix(name) else name


def media_stem(path: str) -> str:
    return without_media_suffix(path.rpartition("/")[2])


def is_file(path: Path | str) -> bool:
    return os.path.isfile(path)  # noqa: PTH113  Path.is_file raises on a name that is too long


def is_hidden(name: str) -> bool:
    """Return whether the name is of a hidden file, or of the lock file of an open workbook."""
    return name.startswith((".", "~$"))


@dataclass
class Listing:
    """The contents of a folder, as sorted POSIX paths relative to it. A folder's path ends in a slash."""

    files: list[str]
    left_out: dict[str, str]  # The values are the causes.


def list_media(root: Path, *, keep_copies: bool = False, work_dir: Path | None = None) -> Listing:
    """List the videos and images below a folder, and what is left out. The folder itself is always read.

    `keep_copies` keeps exported clips and the files in folders such as "Proxies", which annotations may
    describe. The work folder, and the outputs in any other, are passed over.
    """
    files, left_out, exported = [], {}, set()
    visited = {os.path.realpath(work_dir): ""} if work_dir else {}
    visited[os.path.realpath(root)] = ""
    pending: list[tuple[str, set[str]]] = [("", set())]  # Each folder has the stems of its parent's media.
    while pending:
        prefix, stems_above = pending.pop()
        folder = root / prefix
        # Large data sets are usually linked into place, so links are followed, to each folder once.
        if (first := visited.setdefault(os.path.realpath(folder), prefix)) != prefix:
            if first:
                left_out[prefix] = f"it is the same folder as {first}"
            continue
        try:
            subfolders, names, causes = _scan(folder)
            if prefix and not keep_copies and is_file(folder / EXPORT_FILE):
                exported |= {prefix + name for name in exported_files(folder)}
                left_out[prefix] = f"reelcap exported clips to it, and those are left out{_TO_READ_IT}"
        except OSError as error:
            left_out[prefix or "./"] = f"{UNLISTABLE}: {error.strerror}; check the disk and its permissions"
            continue
        left_out |= {prefix + name: cause for name, cause in causes.items()}
        for name in names:
            if not keep_copies and is_copy(folder.name, media_stem(name), stems_above) and prefix:
                left_out[prefix] = f"its proxies or thumbnails of other files are left out{_TO_READ_IT}"
            elif prefix + name not in exported:
                files.append(prefix + name)
        stems = set(map(media_stem, names))
        pending += [(f"{prefix}{name}/", stems) for name in sorted(subfolders, reverse=True)]
    return Listing(sorted(files), dict(sorted(left_out.items())))


def _scan(folder: Path) -> tuple[list[str], list[str], dict[str, str]]:
    """Return a folder's subfolders to read, its media, and the cause for each entry that is left out."""
    subfolders, media, causes = [], [], {}
    os.stat(f"{folder}/.")  # noqa: PTH116  This raises if the folder may be listed but not entered.
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
                if cause := litter_cause(folder / name) or _hidden_folder_cause(folder / name):
                    causes[f"{name}/"] = cause + _TO_READ_IT
                elif not is_hidden(name) and not is_file(folder / name / OUTPUT_MARKER):
                    subfolders.append(name)
            elif name.startswith(("._", "~$")):  # macOS and Office keep notes on another file in these.
                continue
            elif has_media_suffix(name) or _has_video_signature(entry.path):
                if is_hidden(name):
                    causes[name] = "it is hidden"
                else:
                    media.append(name)
            elif _suffix(name) in SUFFIX_CAUSES:
                causes[name] = SUFFIX_CAUSES[_suffix(name)]
            elif entry.is_symlink() and not os.path.exists(entry) and not is_hidden(name):  # noqa: PTH110
                causes[name] = "it links to something that cannot be reached; check that its disk is mounted"
    return subfolders, media, causes


def _hidden_folder_cause(folder: Path) -> str | None:
    """Return a cause for a hidden folder that holds media. Others, such as .git, are not worth a line."""
    names = (name for _, _, names in os.walk(folder) for name in names)
    return "it is hidden" if is_hidden(folder.name) and any(map(has_media_suffix, names)) else None


def _has_video_signature(path: str) -> bool:
    if _suffix(path) not in _SHARED_SUFFIXES or not is_file(path):
        return False
    with suppress(OSError), Path(path).open("rb") as file:
        return bool(_VIDEO_SIGNATURE.match(file.read(512)))
    return False


def sound_files(left_out: Mapping[str, str]) -> list[str]:
    """Return the files that a listing left out for having no picture. Their speech can still be indexed."""
    return [
        path for path, cause in left_out.items() if cause == ONLY_SOUND and not is_hidden(Path(path).name)
    ]


def summarize_left_out(left_out: Mapping[str, str]) -> str:
    """Return lines that count what a listing left out, with an example of each cause."""
    examples = {cause: path for path, cause in reversed(list(left_out.items()))}
    lines = [f"Files and folders that are left out: {len(left_out):,}"]
    for cause, count in Counter(left_out.values()).most_common():
        others = f" and {count - 1:,} more" if count > 1 else ""
        lines.append(f"  {printable_name(examples[cause])}{others}: {printable_name(cause)}")
    return "\n".join(lines)


def relative_media(folder: Path) -> list[str]:
    """Return the media that a data set's annotations may describe, as paths relative to the folder."""
    return list_media(folder, keep_copies=True).files


class MediaFolder:
    """Finds the media that annotations name. The folder is listed once, and only when needed."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._has_warned = False

    @cached_property
    def listing(self) -> Listing:
        return list_media(self.root, keep_copies=True)

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in self.listing.files:
            index[_folded(media_stem(path))].append(path)
        return dict(index)

    def by_name(self, name: str, split: str | None = None, folder: str = "") -> str:
        """Locate a file of a published data set, which may have been unpacked anywhere and transcoded.

        The file has the stem of `name`, and is a video or an image as `name` is. Among several, those in
        `folder` win, and then those in a folder named after `split`. If there is none, `name` is returned.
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
        """Return the file at a POSIX path that a user typed, or the one file that the path can mean.

        The path may lack leading folders or its suffix, or be absolute on another machine. If no
        file fits, it is returned as it is.
        """
        if is_file(self.root / typed):
            return typed
        matches = [path for path in self._by_stem.get(_folded(media_stem(typed)), ()) if _fits(typed, path)]
        if len(matches) > 1:
            exact = [path for path in matches if media_stem(path) == media_stem(typed)] or matches
            matches = [path for path in exact if not is_image(path)] or exact  # Images are thumbnails.
        if len(matches) > 1:
            raise DataError(f"{typed!r} may be {matches[0]} or {matches[1]}. Write the whole path.")
        return matches[0] if matches else typed


def split_of_folders(path: str) -> str | None:
    """Return the split in the name of a file's nearest folder that has one, such as `val2017`."""
    return next(filter(None, map(split_in_name, reversed(path.split("/")[:-1]))), None)


def _fits(typed: str, path: str) -> bool:
    if not has_media_suffix(typed):
        path = without_media_suffix(path)
    if _folded(f"/{path}").endswith(_folded(f"/{typed}")):
        return True
    # A relative a/1.mp4 that is absent must not become some other 1.mp4.
    is_absolute = posixpath.isabs(typed) or typed[1:3] == ":/"
    return is_absolute and _folded(typed).endswith(_folded(f"/{path}"))


def _folded(name: str) -> str:
    """Normalize a name, since Windows ignores letter case and macOS decomposes accents."""
    return unicodedata.normalize("NFC", name).casefold()


def _suffix(name: str) -> str:
    dot = name.rfind(".")
    return name[dot:].lower() if dot > 0 else ""
