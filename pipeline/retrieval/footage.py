"""Checks that the footage of an index is still what was indexed."""

from collections.abc import Mapping
from pathlib import Path

from pipeline import upgrades
from pipeline.corpus.user_files import UserFiles
from pipeline.storage.files import file_digest, read_json, write_json
from pipeline.storage.outputs import Record

SOURCES_FILE = "sources.json"


def write_sources(digests: Mapping[str, str], folder: Path) -> None:
    write_json(folder / SOURCES_FILE, {"digests": digests}, indent=None)


class Footage:
    """The media files of an index. `digests` has the indexed content of each, by its name under `root`."""

    def __init__(self, root: Path, digests: Mapping[str, str], work_dir: Path) -> None:
        self.root, self.digests = root, digests
        self._current = UserFiles(root, digests, work_dir).known_digests()

    def is_replaced(self, name: str) -> bool:
        """Return whether the file has other content now. Raises OSError if it cannot be read."""
        if not self._current.get(name):
            self._current[name] = file_digest(self.root / name)
        return not self._current[name].startswith(self.digests.get(name, ""))


def read_footage(folder: Path, record: Record, work_dir: Path) -> Footage:
    """Return the footage of the index in `folder`."""
    saved = read_json(folder / SOURCES_FILE)
    digests = saved["digests"] if saved else upgrades.index_sources(record.made_from, work_dir)
    return Footage(Path(record.details["root"]), digests, work_dir)
