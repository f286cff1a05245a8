"""Helpers for the commands that print a line for each file or shot."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from data.media import UNLISTABLE, list_media, sound_files
from pipeline.storage.spreadsheets import FORMULA, tsv_row


def find_files(paths: Sequence[Path], with_sound: bool = False) -> tuple[list[Path], bool]:
    """Return the named files and the named folders' media, and whether a folder was empty or unreadable.

    Everything that is left out of a folder is listed on standard error.
    """
    files, has_failed = [], False
    for path in dict.fromkeys(paths):
        if not os.path.isdir(path):  # noqa: PTH112  Path.is_dir raises below an unreadable folder.
            files.append(path)
            continue
        listing = list_media(path)
        names = sorted(listing.files + (sound_files(listing.left_out) if with_sound else []))
        files += [path / name for name in names]
        for name in sorted(listing.left_out.keys() - names):
            cause = listing.left_out[name]
            print(f"Left out: {path / name}: {cause}", file=sys.stderr)
            has_failed |= cause.startswith(UNLISTABLE)
        if not names:
            print(f"Error: {path} holds no videos or images. Check the path.", file=sys.stderr)
            has_failed = True
    return files, has_failed


def format_entry(file: Path, entry: dict[str, Any], as_json: bool) -> str:
    name = str(file)
    if as_json:
        return json.dumps({"file": name, **entry}, ensure_ascii=False)
    name = f"./{name}" if FORMULA.match(name) else name  # An apostrophe would break the path.
    return tsv_row([name, *entry.values()])


def print_line(line: str) -> None:
    """Print a line, escaping as JSON does any bytes of a file's name that are not UTF-8."""
    print(line.encode(errors="backslashreplace").decode(), flush=True)
