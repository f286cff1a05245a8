"""The folders that an index is made of, and how one is added or forgotten."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pipeline.corpus.sources import read_sources
from pipeline.runtime.errors import PipelineError
from pipeline.storage.outputs import load_record

INDEXES = (
    "indexes"  # The subdirectory of the work folder that holds the layers, and the index that joins them.
)
TABLE_FILE = "index.parquet"
PICTURES, SPEECH, TEXT, CAPTIONS = "pictures", "speech", "text", "captions"


@dataclass(frozen=True)
class IndexedFolder:
    dataset: str  # This is what the user named: the folder, or a table of shots.
    root: str  # The files' names are relative to this folder.
    layers: Mapping[str, str]  # The outputs, by their paths in the work folder.
    limit: int = 0
    settings: str = ""  # What it was indexed with, as for --set, so that the page can caption it again.
    superseded: Sequence[str] = field(default_factory=list)  # These files are now part of another folder.

    @property
    def is_table(self) -> bool:
        return self.dataset != self.root

    def digests(self, work_dir: Path) -> dict[str, str]:
        """Return the digest of each of its files, by name."""
        layers = (work_dir / self.layers[name] for name in (SPEECH, PICTURES) if name in self.layers)
        digests = {
            name: digest
            for layer in filter(load_record, layers)
            for name, digest in read_sources(layer).items()
        }
        return {name: digests[name] for name in digests.keys() - self.superseded}

    @property
    def is_offline(self) -> bool:
        return not os.path.exists(self.root)  # noqa: PTH110 (it never raises)


def with_folder(
    folders: Sequence[IndexedFolder], new: IndexedFolder, pending: Sequence[str], work_dir: Path
) -> list[IndexedFolder]:
    """Return the folders with `new` added or brought up to date. It keeps its old layers of `pending`."""
    old = next((folder for folder in folders if _is_same(folder.dataset, new.dataset)), None)
    if old:
        new = replace(
            new, layers={name: old.layers[name] for name in pending if name in old.layers} | {**new.layers}
        )
    others = (new if folder is old else _without_files_of(new, folder, work_dir) for folder in folders)
    return [*filter(None, others), *([] if old else [new])]


def _without_files_of(new: IndexedFolder, folder: IndexedFolder, work_dir: Path) -> IndexedFolder | None:
    """Take away the files that `new` has too, or that have moved there. Return None if none is left."""
    new_digests, digests = new.digests(work_dir), folder.digests(work_dir)
    new_root, root = os.path.realpath(new.root), os.path.realpath(folder.root)
    paths, contents = {os.path.join(new_root, name) for name in new_digests}, set(new_digests.values())  # noqa: PTH118

    def is_in_new(name: str) -> bool:
        path = os.path.join(root, name)  # noqa: PTH118 (pathlib is slow)
        return path in paths or (digests[name] in contents and not os.path.exists(path))  # noqa: PTH110

    if not (superseded := list(filter(is_in_new, digests))):
        return folder
    if len(superseded) == len(digests):
        return None
    return replace(folder, superseded=sorted([*folder.superseded, *superseded]))


def is_held_back(folders: Sequence[IndexedFolder], root: Path, limit: int) -> bool:
    """Return whether a run with this --limit is not published, since a trial never replaces a full index."""
    root = root.resolve()
    full = [Path(folder.root).resolve() for folder in folders if not folder.limit]
    return bool(limit) and any(root.is_relative_to(other) or other.is_relative_to(root) for other in full)


def without_folder(folders: Sequence[IndexedFolder], path: str) -> list[IndexedFolder]:
    kept = [
        folder for folder in folders if not (_is_same(folder.dataset, path) or _is_same(folder.root, path))
    ]
    if len(kept) == len(folders):
        names = ", ".join(folder.dataset for folder in folders) or "none"
        raise PipelineError(f"{path} is not one of the index's folders, which are: {names}.")
    return kept


def _is_same(path: str, other: str) -> bool:
    return os.path.realpath(path) == os.path.realpath(other)
