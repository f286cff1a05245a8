"""Digests, format versions and writes that are either whole or absent."""

import hashlib
import json
import os
import shutil
import uuid
from pathlib import Path
from typing import Any

from pipeline.errors import PipelineError

FORMAT_VERSION = 1  # of every record, shard, store, model and result that the pipeline writes


def digest(*values: Any) -> str:
    """A short fingerprint of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_sizes(folder: Path) -> dict[str, int]:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in paths}


def has_files(folder: Path, sizes: dict[str, int]) -> bool:
    try:
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (FileNotFoundError, NotADirectoryError):
        return False


def aside(path: Path) -> Path:
    """A name beside `path` that no other writer has, to write under and then rename."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")


def sweep(folder: Path, name: str = "*") -> None:
    """Remove what killed writers left aside. Whoever calls this holds the lock that they did."""
    for path in folder.glob(f".{name}.{'[0-9a-f]' * 8}.tmp"):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def flush_files(folder: Path) -> None:
    """After a node's crash, a file that was not flushed can have the right size and no content."""
    for name in file_sizes(folder):
        with (folder / name).open("rb") as file:
            os.fsync(file.fileno())


def write_text(path: Path, text: str) -> None:
    temporary = aside(path)
    try:
        # A file's name may hold bytes that are no text. Escaped, they come back whole from JSON.
        with temporary.open("w", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_json(path: Path, content: dict[str, Any], indent: int | None = 2) -> None:
    versioned = {"format_version": FORMAT_VERSION, **content}
    write_text(path, json.dumps(versioned, indent=indent, ensure_ascii=False) + "\n")


def read_json(path: Path) -> dict[str, Any] | None:
    """What `write_json` wrote, or None if the file is absent or damaged."""
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        version = int(content.pop("format_version"))
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError, AttributeError):
        return None
    check_version(version, path)
    return content


def check_version(version: int, path: Path, newest: int = FORMAT_VERSION) -> None:
    if version > newest:
        raise PipelineError(
            f"{path} has format version {version}, and this reelcap reads up to {newest}. "
            "Upgrade reelcap to open it."
        )


def link_or_copy(source: Path | str, target: Path | str) -> None:
    """Finished files never change, so a second name is as good as a copy, where the disk allows one."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def remove_folder(folder: Path) -> None:
    """Take the folder's name away first, so that nobody finds it half deleted."""
    if folder.exists():
        shutil.rmtree(folder.rename(aside(folder)))
