"""The index at the top of the work folder, and the manifest that lists its folders."""

import os
import shlex
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pipeline import upgrades
from pipeline.retrieval.corrections import CORRECTIONS_FILE
from pipeline.retrieval.folders import INDEXES, TABLE_FILE, IndexedFolder
from pipeline.runtime.errors import PipelineError
from pipeline.storage.checksums import damaged_files
from pipeline.storage.files import digest, file_digest, has_fields
from pipeline.storage.outputs import Record, read_record, remove_damaged_files
from pipeline.storage.ownership import is_within
from pipeline.storage.publishing import Publication, PublishedFolder, refuse_to_replace

VERSION = 1  # Raise this when the same layers and corrections would be joined differently.
PAGE_FILE, CHECKED_FILE = "index.html", "index.checked.csv"
PUBLISHED = (TABLE_FILE, PAGE_FILE, CHECKED_FILE)


class IndexFolder(PublishedFolder):
    manifest_name = f"{INDEXES}/published.json"

    def __init__(self, work_dir: Path) -> None:
        super().__init__(work_dir, work_dir)

    def is_valid(self, manifest: dict[str, Any]) -> bool:
        if not (has_fields(manifest, output=str) and super().is_valid(manifest)):
            return False
        upgrades.add_index_folders(manifest, self.work_dir)
        try:
            layers = [
                output for folder in manifest["folders"] for output in IndexedFolder(**folder).layers.values()
            ]
            return all(is_within(self.work_dir, output) for output in [manifest["output"], *layers])
        except (KeyError, TypeError, AttributeError):
            return False

    def source_pattern(self, name: str) -> str:
        return f"{INDEXES}/*/{name}" if name in PUBLISHED else ""

    @property
    def folders(self) -> list[IndexedFolder]:
        if not self.manifest and os.path.lexists(self.manifest_path):
            raise PipelineError(
                f"{self.manifest_path} lists the index's folders, and is damaged. Delete it and index them "
                "again. That is quick, since all results are cached, and it loses no correction."
            )
        return [IndexedFolder(**folder) for folder in self.manifest.get("folders", ())]

    def check_no_conflicts(self) -> None:
        refuse_to_replace(self.foreign_files(PUBLISHED))

    def fingerprint(self, folders: Sequence[IndexedFolder]) -> dict[str, Any]:
        """Return all that the joined index of these folders is made from."""
        records = [
            read_record(self.work_dir / layer) for folder in folders for layer in folder.layers.values()
        ]
        corrections = self.work_dir / CORRECTIONS_FILE
        return {
            "version": VERSION,
            "folders": digest([asdict(folder) | {"settings": ""} for folder in folders]),
            "inputs": [record and record.output_hash for record in records],
            "corrections": file_digest(corrections) if corrections.exists() else "",
        }

    def output_for(self, folders: Sequence[IndexedFolder]) -> Path:
        links = [os.path.relpath(folder.root, self.work_dir) for folder in folders]  # The page has these.
        return self.work_dir / INDEXES / f"joined-{digest(self.fingerprint(folders), links)}"

    def publication(self, folders: Sequence[IndexedFolder], output: Path, record: Record) -> Publication:
        description = {"output": f"{INDEXES}/{output.name}", "folders": [*map(asdict, folders)]}
        sources = {name: output / name for name in PUBLISHED if name in record.sizes}
        return Publication(record.output_hash, sources, description)

    def shows(self, folders: Sequence[IndexedFolder]) -> bool:
        """Return whether the published index is that of these folders and of the present corrections."""
        record = read_record(output := self.output_for(folders))
        return record is not None and self.has(self.publication(folders, output, record))

    @property
    def joined(self) -> tuple[Path, Record] | None:
        """The published output, unless a layer has changed since. It may lack later corrections."""
        output = self.work_dir / self.manifest.get("output", "")
        record = read_record(output) if self.manifest else None
        now = record and self.fingerprint(self.folders) | {"corrections": record.made_from.get("corrections")}
        return (output, record) if record and record.made_from == now else None


def index_command(work_dir: Path, folder: str = "FOLDER") -> str:
    return f"`{shlex.join(['reelcap', 'index', folder, '--work-dir', str(work_dir)])}`"


def is_whole(output: Path, names: Collection[str] | None = None) -> bool:
    """Check some files of an output, by default all. The stage of a damaged one then counts as not done."""
    if read_record(output) and not damaged_files(output, lambda name: names is None or name in names):
        return True
    with suppress(OSError):
        remove_damaged_files(output)
    return False


def check_whole(output: Path, names: Collection[str] | None, work_dir: Path, folder: str = "FOLDER") -> None:
    if not is_whole(output, names):
        raise PipelineError(f"{output} is missing or damaged. Run {index_command(work_dir, folder)} again.")
