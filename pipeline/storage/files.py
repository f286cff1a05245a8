"""Digests, format versions and atomic writes."""

import glob
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline import upgrades


def digest(*values: Any) -> str:
    """Return a short hash of JSON-serialisable values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]


def file_digest(path: Path) -> str:
    """Return the file's SHA-256. Reads are large, since each may have to wait for the GIL."""
    checksum = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(2**24):
            checksum.update(chunk)
    return checksum.hexdigest()


def file_sizes(folder: Path) -> dict[str, int]:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in paths}


def has_files(folder: Path, sizes: dict[str, int]) -> bool:
    try:
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return False


def temporary_path(path: Path) -> Path:
    """Return a unique temporary path next to `path`, to write to and then rename."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")


def sweep(folder: Path, name: str = "") -> None:
    """Remove the temporary files that killed writers of `name` left. The caller must hold their lock.

    Without a name it removes all temporary files, so the folder has to be one of reelcap's own.
    """
    for path in folder.glob(f".{glob.escape(name) or '*'}.{'[0-9a-f]' * 8}.tmp"):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def flush_file(path: Path) -> None:
    """Call fsync, without which a node's crash can leave a file with the right size and no content."""
    with path.open("rb") as file:
        os.fsync(file.fileno())


def flush_files(folder: Path) -> None:
    for name in file_sizes(folder):
        flush_file(folder / name)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which atomically replaces `path` unless there is an error."""
    temporary = temporary_path(path)
    try:
        yield temporary
        temporary.replace(path)
    except OSError as error:
        if error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise
    finally:
        if os.path.lexists(temporary):
            temporary.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)
        flush_file(temporary)


def write_text(path: Path, text: str) -> None:
    # A file name may hold bytes that are not UTF-8. Escaped, they survive a round trip through JSON.
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: Path, content: dict[str, Any], indent: int | None = 2) -> None:
    versioned = {"format_version": upgrades.format_of(path).version, **content}
    write_text(path, json.dumps(versioned, indent=indent, ensure_ascii=False) + "\n")


def read_json(path: Path) -> dict[str, Any] | None:
    """Return what `write_json` wrote, upgraded to the current format, or None if it is missing or damaged."""
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        if "format_version" not in content:
            return None
        content = upgrades.format_of(path).upgrade(content, path)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        return None
    del content["format_version"]
    return content


def has_fields(content: dict[str, Any], **kinds: type | tuple[type, ...]) -> bool:
    """Return whether `content` has each of these keys, with a value of the given type."""
    return all(isinstance(content.get(name), kind) for name, kind in kinds.items())


def link_or_copy(source: Path | str, target: Path | str) -> None:
    """Hard-link a file if possible, and otherwise copies it. Finished files never change."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def remove_folder(folder: Path) -> None:
    """Remove a folder, renaming it first so that no reader finds it half deleted."""
    if folder.is_symlink():
        folder.unlink()
    elif folder.exists():
        shutil.rmtree(folder.rename(temporary_path(folder)))
