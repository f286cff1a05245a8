"""What the commands that print a line for each file or shot share."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from data.media import find_media
from pipeline.storage.spreadsheets import FORMULA, tsv_row


def find_files(paths: Sequence[Path]) -> tuple[list[Path], bool]:
    """The files and the folders' media, and whether a folder had none, which is reported."""
    found = {path: find_media(path) if path.is_dir() else [path] for path in paths}
    for folder in (folder for folder, listed in found.items() if not listed):
        print(f"Error: {folder} holds no videos or images. Check the path.", file=sys.stderr)
    return [file for listed in found.values() for file in listed], not all(found.values())


def format_entry(file: Path, entry: dict[str, Any], as_json: bool) -> str:
    name = str(file)
    if as_json:
        return json.dumps({"file": name, **entry}, ensure_ascii=False)
    name = f"./{name}" if FORMULA.match(name) else name  # unlike an apostrophe, this leaves it a path
    return tsv_row([name, *map(str, entry.values())])


def print_line(line: str) -> None:
    """A file's name need not be UTF-8. Its escapes are JSON's too."""
    print(line.encode(errors="backslashreplace").decode(), flush=True)
