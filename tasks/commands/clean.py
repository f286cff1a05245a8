"""Remove what is no longer in use, and outdated exports."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

EXAMPLE = "reelcap clean --dry-run"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--work-dir", type=Path, default=Path("work"), metavar="DIR", help="work if left out")
    parser.add_argument("--dry-run", action="store_true", help="list them and remove nothing")
    parser.add_argument("--keep-tokens", action="store_true", help="keep the captioner's encoded frames")
    parser.add_argument("--yes", action="store_true", help="do not ask for confirmation")


def run(arguments: Namespace) -> int:
    from pipeline.upkeep.cleaning import bytes_freed, find_unused, remove
    from pipeline.upkeep.status import format_bytes, size_of

    found = find_unused(arguments.work_dir, arguments.keep_tokens)
    if not found:
        print("There is nothing to free.")
        return 0
    for entry in found:
        print(f"{format_bytes(size_of(*entry.files)):>8}  {entry.folder}")
    freed = format_bytes(bytes_freed(arguments.work_dir, found))
    if arguments.dry_run:
        print(f"Removing these would free {freed}.")
    elif arguments.yes or not sys.stdin.isatty() or input(f"Free {freed}? [y/N] ").lower().startswith("y"):
        remove(arguments.work_dir, found)
        print(f"Freed {freed}.")
    return 0
