"""The index at the top of the work folder, which is a copy of one output of the stage."""

import shlex
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline.runtime.errors import PipelineError
from pipeline.storage.checksums import damaged_files
from pipeline.storage.files import has_fields
from pipeline.storage.locks import locked
from pipeline.storage.outputs import Record, read_record, remove_damaged_files
from pipeline.storage.ownership import is_within
from pipeline.storage.publishing import Publication, PublishedFolder, refuse_to_replace

INDEXES = "indexes"  # The subdirectory of the work folder that holds the stage's outputs.
TABLE_FILE, PAGE_FILE = PUBLISHED = ("index.parquet", "index.html")


class IndexFolder(PublishedFolder):
    manifest_name = f"{INDEXES}/published.json"

    def __init__(self, work_dir: Path) -> None:
        super().__init__(work_dir, work_dir)

    def is_valid(self, manifest: dict[str, Any]) -> bool:
        has_output = has_fields(manifest, output=str) and is_within(self.work_dir, manifest["output"])
        return has_output and super().is_valid(manifest)

    def source_pattern(self, name: str) -> str:
        return f"{INDEXES}/*/{name}" if name in PUBLISHED else ""

    def check_no_conflicts(self) -> None:
        refuse_to_replace(self.foreign_files(PUBLISHED))

    def keeps_full_index(self, limit: int) -> bool:
        """Return whether an index with this --limit is held back, since a trial never replaces a full one."""
        return bool(limit and self.manifest and not self.manifest.get("limit"))


def _publication(output: Path, record: Record, limit: int) -> Publication:
    description = {"output": f"{INDEXES}/{output.name}", "limit": limit}
    return Publication(record.output_hash, {name: output / name for name in PUBLISHED}, description)


def is_published(output: Path, record: Record, work_dir: Path, limit: int = 0) -> bool:
    """Return whether publishing this output of the stage would change nothing."""
    folder = IndexFolder(work_dir)
    return folder.keeps_full_index(limit) or folder.has(_publication(output, record, limit))


def publish_index(output: Path, record: Record, work_dir: Path, limit: int = 0) -> None:
    with locked(work_dir / INDEXES / "publishing"):
        if not is_published(output, record, work_dir, limit):
            folder = IndexFolder(work_dir)
            folder.check_no_conflicts()
            folder.publish(_publication(output, record, limit))


def _index_command(work_dir: Path) -> str:
    return f"`reelcap index FOLDER --work-dir {shlex.quote(str(work_dir))}`"


def find_index(work_dir: Path) -> tuple[Path, Record]:
    """Return the folder and the record of the output that was published last."""
    output = IndexFolder(work_dir).manifest.get("output", "")
    if not (output and (record := read_record(work_dir / output))):
        state = "an index that has lost some files" if output else "no index"
        raise PipelineError(
            f"{work_dir} has {state}. Run {_index_command(work_dir)}, or name another --work-dir."
        )
    return work_dir / output, record


def check_whole(output: Path, names: Collection[str], work_dir: Path) -> None:
    """Check the files of an output that are about to be read."""
    if not read_record(output) or damaged_files(output, names.__contains__):
        with suppress(OSError):
            remove_damaged_files(output)  # Its stage then counts as not done.
        raise PipelineError(f"{output} is missing or damaged. Run {_index_command(work_dir)} again.")
