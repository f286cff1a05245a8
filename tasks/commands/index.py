"""Add footage to the index, to search and browse."""

import os
from argparse import ArgumentParser, Namespace
from functools import reduce
from pathlib import Path

from pipeline.runtime.errors import PipelineError
from tasks.commands.stages import add_datasets, run_command, split_datasets, work_dir_of

EXAMPLE = "reelcap index footage --work-dir work"
ABOUT = "videos, photos and sound; or a table of files and times"


def add_arguments(parser: ArgumentParser) -> None:
    add_datasets(
        parser, "FOLDER...", ABOUT, "IndexVideos", {"--forget FOLDER": "remove a folder from the index"}
    )


def run(arguments: Namespace) -> int:
    parser = ArgumentParser("reelcap index", add_help=False, allow_abbrev=False)
    parser.add_argument("--forget", action="append", default=[])
    options, others = parser.parse_known_args(arguments.flags)
    folders, flags = split_datasets(others)
    if not all(folders) or not (folders or options.forget):
        raise PipelineError(f"FOLDER is empty. Name {ABOUT}.")
    if options.forget:
        forget(options.forget, work_dir_of("IndexVideos", flags))
    return run_command("IndexVideos", folders, flags) if folders else 0


def forget(paths: list[str], work_dir: Path) -> None:
    from pipeline.retrieval.folders import without_folder
    from pipeline.retrieval.publisher import update_index
    from pipeline.upkeep.status import check_work_dir

    check_work_dir(work_dir)
    expanded = [*map(os.path.expanduser, paths)]
    record = update_index(work_dir, lambda folders: reduce(without_folder, expanded, folders))
    print(f"The index now has {record.summary}. Corrections are kept, and `reelcap clean` frees the rest.")
