"""Tells reelcap's files from the user's, since any of the user's folders may be a work folder."""

import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path

from pipeline.storage.files import write_text

MARKER_FILE = ".reelcap"


def mark(folder: Path, name: str = "") -> None:
    """Create the folder with a marker file that holds `name`, by default the folder's own name."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / MARKER_FILE).exists():
        write_text(folder / MARKER_FILE, name or folder.name)


def marked_name(folder: Path) -> str:
    """Return the name in the folder's marker, or "" if it has none. A user's copy has another name."""
    marker = folder / MARKER_FILE
    return marker.read_text(encoding="utf-8", errors="replace") if marker.is_file() else ""


def is_marked(folder: Path) -> bool:
    return not folder.is_symlink() and marked_name(folder) == folder.name


def names_in(folder: Path) -> list[str]:
    """Return the relative paths of all files and symbolic links below the folder. No link is followed."""
    if folder.is_symlink():
        return []
    paths = (Path(parent, name) for parent, folders, files in os.walk(folder) for name in (*folders, *files))
    return [path.relative_to(folder).as_posix() for path in paths if path.is_symlink() or not path.is_dir()]


def is_within(folder: Path, name: str) -> bool:
    """Return whether an untrusted relative path stays inside the folder and crosses no symbolic link."""
    path = Path(name)
    if "\0" in name or path.is_absolute() or ".." in path.parts or not path.parts:
        return False
    return not any((folder / part).is_symlink() for part in (path, *path.parents[:-1]))


def remove_files(folder: Path, names: Iterable[str]) -> None:
    """Removes, in order, those of the files that are inside the folder, and any folders left empty."""
    files = [Path(name) for name in names if is_within(folder, name) and (folder / name).is_file()]
    for name in files:
        (folder / name).unlink(missing_ok=True)
    for parent in sorted({parent for name in files for parent in name.parents}, reverse=True):
        with suppress(OSError):  # A folder that holds other files stays.
            (folder / parent).rmdir()


def keep_as_backup(path: Path) -> Path:
    """Rename the path to the first free name such as results.kept-1.md."""
    stem, suffix = (path.name, "") if path.is_dir() else (path.stem, path.suffix)
    names = (path.with_name(f"{stem}.kept-{number}{suffix}") for number in count(1))
    return path.rename(next(name for name in names if not os.path.lexists(name)))
