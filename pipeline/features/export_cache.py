"""The user's cache of networks that were exported to ONNX. Each is made once a machine."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pipeline.features.recipes import VERSION, folder_name
from pipeline.runtime.errors import PipelineError
from pipeline.storage.checksums import damaged_files
from pipeline.storage.files import digest
from pipeline.storage.locks import locked
from pipeline.storage.outputs import RECORD_FILE, Draft, Outcome, Record, load_record, read_record
from pipeline.storage.user_cache import user_cache

LIBRARIES = ("reelcap", "torch", "timm", "onnxscript", "onnxruntime")
MAX_IDLE_DAYS = 30  # An export that has not been opened for this long is outdated.
MOVE_THE_CACHE = "Set the variable REELCAP_ENGINES to another folder."

Write = Callable[[Path], Outcome]  # It writes an export's files into a folder.

log = logging.getLogger("reelcap")


def exports_folder() -> Path:
    return user_cache("engines")


def _versions() -> list[object]:
    return [VERSION, *map(version, LIBRARIES)]


@dataclass(frozen=True)
class CachedExport:
    label: str
    inputs: Mapping[str, Any]  # All that the export depends on, but for the libraries' versions.
    cache: Path | None = None  # This folder takes the place of the user's cache.

    @property
    def made_from(self) -> dict[str, Any]:
        return {**self.inputs, "versions": _versions()}

    @property
    def folder(self) -> Path:
        return (self.cache or exports_folder()) / f"{folder_name(self.label)}-{digest(self.made_from)}"

    def exists(self) -> bool:
        return (self.folder / RECORD_FILE).is_file()

    @contextmanager
    def opened(self, write: Write) -> Iterator[tuple[Path, Record]]:
        """Yield the folder and its record, after writing it if it is missing or damaged.

        The folder may be a temporary one, so open or copy its files within the block.
        """
        with ExitStack() as stack:
            try:
                folder = self.folder
                record = _intact_record(folder) or self._write(folder, write)
            except (OSError, PipelineError) as error:  # The cache may be full, read-only, or without locks.
                log.warning(
                    "Exports cannot be cached, so each run exports again (%s). %s", error, MOVE_THE_CACHE
                )
                folder = Path(stack.enter_context(TemporaryDirectory(prefix="reelcap-")), folder.name)
                record = self._write(folder, write)
            with suppress(OSError):
                (folder / RECORD_FILE).touch()  # Its time is that of the last use.
            yield folder, record

    def _write(self, folder: Path, write: Write) -> Record:
        with locked(folder):
            if record := _intact_record(folder):  # Another process made it while this one waited.
                return record
            draft = Draft(folder, resumable=False, rerun_token="")
            return draft.publish("FetchWeights", self.made_from, write(draft.path))


def _intact_record(folder: Path) -> Record | None:
    record = read_record(folder)
    return None if not record or damaged_files(folder) else record


def is_outdated(folder: Path) -> bool:
    """Return whether an export was made with other versions of the libraries, or has long been unused."""
    record = load_record(folder)
    if record and record.made_from.get("versions") != _versions():
        return True
    with suppress(FileNotFoundError):  # Another process may just have published or removed it.
        last_use = (folder / RECORD_FILE if record else folder).stat().st_mtime
        return time.time() - last_use > MAX_IDLE_DAYS * 24 * 3600
    return False
