"""A folder's list of checksums, in the format that `sha256sum --check` reads."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

from pipeline import upgrades
from pipeline.runtime.errors import PipelineError
from pipeline.storage.files import file_digest, write_text

CHECKSUMS_FILE = "SHA256SUMS"
LINE = re.compile(r"([0-9a-f]{64})  ((?!/|.*\.\./)[^\0]+)")  # The path must stay within the folder.


class DamagedFile(PipelineError):
    """A file's bytes are not those that were written."""


def write_checksums(folder: Path, checksums: Mapping[str, str]) -> None:
    write_text(folder / CHECKSUMS_FILE, "".join(f"{checksums[name]}  {name}\n" for name in sorted(checksums)))


def read_checksums(folder: Path) -> dict[str, str]:
    """Return each file's SHA-256 by name.

    If the list is missing, empty or malformed, the result has an entry for CHECKSUMS_FILE that always fails.
    """
    try:
        text = (folder / CHECKSUMS_FILE).read_text(encoding="utf-8", errors="replace")
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return {} if upgrades.predates_checksums(folder) else {CHECKSUMS_FILE: ""}
    lines = [LINE.fullmatch(line) for line in text.splitlines()]
    checksums = {line[2]: line[1] for line in lines if line}
    return checksums if lines and all(lines) else {**checksums, CHECKSUMS_FILE: ""}


def has_checksum(path: Path, checksum: str) -> bool:
    return path.is_file() and file_digest(path) == checksum


def damaged_files(folder: Path, is_wanted: Callable[[str], bool] = lambda name: True) -> list[str]:
    """Return the wanted files that are missing or fail their checksums. A damaged list is always included."""
    return [
        name
        for name, checksum in read_checksums(folder).items()
        if (name == CHECKSUMS_FILE or is_wanted(name)) and not has_checksum(folder / name, checksum)
    ]


def lists_all(folder: Path, names: set[str]) -> bool:
    """Return whether the list of checksums is intact and covers these files, as a truncated one does not."""
    listed = read_checksums(folder).keys()
    return not listed or (CHECKSUMS_FILE not in listed and listed >= names)
