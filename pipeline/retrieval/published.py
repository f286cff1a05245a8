"""The index at the top of the work folder, which is a copy of one output of the stage."""

import logging
import os
import shlex
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline.runtime.errors import PipelineError
from pipeline.storage.checksums import damaged_files, has_checksum, read_checksums
from pipeline.storage.files import flush_file, has_fields, read_json, replacing, sweep, write_json
from pipeline.storage.locks import locked
from pipeline.storage.outputs import Record, read_record, remove_damaged_files
from pipeline.storage.ownership import is_within, set_aside

INDEXES = "indexes"  # the subdirectory of the stage's outputs
TABLE_FILE, PAGE_FILE = PUBLISHED = ("index.parquet", "index.html")
NOTE_FILE = f"{INDEXES}/published.json"  # which output it is, and the checksums of what was copied

log = logging.getLogger("reelcap")


def read_note(work_dir: Path) -> dict[str, Any]:
    note = read_json(work_dir / NOTE_FILE) or {}
    is_whole = has_fields(note, output=str, checksums=list) and is_within(work_dir, note["output"])
    return note if is_whole else {}


def _is_ours(work_dir: Path, name: str) -> bool:
    of_outputs = (read_checksums(folder).get(name, "") for folder in (work_dir / INDEXES).glob("*/"))
    known = {*read_note(work_dir).get("checksums", ()), *of_outputs} - {""}
    return any(has_checksum(work_dir / name, checksum) for checksum in known)


def check_no_conflicts(work_dir: Path) -> None:
    """Refuse to replace a file of the user's. One of ours that was edited is set aside later."""
    for name in PUBLISHED if not read_note(work_dir) else ():
        if os.path.lexists(work_dir / name) and not _is_ours(work_dir, name):
            raise PipelineError(
                f"The index would replace {work_dir / name}, which reelcap did not write. Move it away, or "
                "give another --work-dir."
            )


def is_published(output: Path, work_dir: Path) -> bool:
    note, checksums = read_note(work_dir), read_checksums(output)
    is_same = work_dir / note.get("output", "") == output and note["checksums"] == [
        *map(checksums.get, PUBLISHED)
    ]
    return is_same and all(
        (work_dir / name).is_file() and (work_dir / name).stat().st_size == (output / name).stat().st_size
        for name in PUBLISHED
    )


def publish(output: Path, work_dir: Path) -> None:
    with locked(work_dir / INDEXES / "publishing"):
        check_no_conflicts(work_dir)
        for name in PUBLISHED:
            target = work_dir / name
            if os.path.lexists(target) and not _is_ours(work_dir, name):
                log.warning(
                    "%s was changed after it was written. It is kept as %s.", target, set_aside(target)
                )
            sweep(work_dir, name)
            with replacing(target) as temporary:
                shutil.copyfile(output / name, temporary)
                flush_file(temporary)
        checksums = [read_checksums(output)[name] for name in PUBLISHED]
        write_json(work_dir / NOTE_FILE, {"output": f"{INDEXES}/{output.name}", "checksums": checksums})


def _index_command(work_dir: Path) -> str:
    return f"`reelcap index FOLDER --work-dir {shlex.quote(str(work_dir))}`"


def find_index(work_dir: Path) -> tuple[Path, Record]:
    """The folder and the record of the output that was published last."""
    note = read_note(work_dir)
    if not (note and (record := read_record(work_dir / note["output"]))):
        state = "an index that has lost some files" if note else "no index"
        raise PipelineError(
            f"{work_dir} has {state}. Run {_index_command(work_dir)}, or name another --work-dir."
        )
    return work_dir / note["output"], record


def check_whole(output: Path, names: Collection[str], work_dir: Path) -> None:
    """Check the files of an output that are about to be read."""
    if not read_record(output) or damaged_files(output, names.__contains__):
        with suppress(OSError):
            remove_damaged_files(output)  # so that its stage counts as not done
        raise PipelineError(f"{output} is missing or damaged. Run {_index_command(work_dir)} again.")
