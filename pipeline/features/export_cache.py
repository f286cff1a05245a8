"""The user's cache of networks that were exported to ONNX. Each is made once a machine."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from pipeline.features.recipes import VERSION, folder_name
from pipeline.runtime.errors import PipelineError
from pipeline.storage.checksums import damaged_files
from pipeline.storage.files import digest, file_sizes
from pipeline.storage.locks import locked
from pipeline.storage.outputs import (
    BOOKKEEPING,
    RECORD_FILE,
    Draft,
    Outcome,
    Record,
    load_record,
    read_record,
)
from pipeline.storage.ownership import remove_files
from pipeline.storage.user_cache import user_cache

LIBRARIES = ("reelcap", "torch", "timm", "onnxscript", "onnxruntime")
MAX_IDLE_DAYS = 30  # An export that has not been opened for this long is outdated.
MOVE_THE_CACHE = "Set the variable REELCAP_ENGINES to another folder."

# It writes an export's files into a folder. If they should not be used, its outcome has no details.
Write = Callable[[Path], Outcome]
T = TypeVar("T")
Read = Callable[[Path, Mapping[str, Any]], T]  # It opens an export from its folder and those details.

_loaded_ahead: dict[Path, Any] = {}

log = logging.getLogger("reelcap")


class ExportError(Exception):
    """An export failed. The cause may be temporary, so this error must never be stored."""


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
            _mark_used(folder)
            yield folder, record

    def load(self, write: Write, read: Read[T], fallback: str) -> T | None:
        """Return what `read` makes of the export. If it is unusable, warn with `fallback` and return None."""
        if loaded := _loaded_ahead.pop(self.folder, None):
            return loaded
        try:
            with self.opened(write) as (folder, record):
                if record.details:
                    return read(folder, record.details)
                cause = record.summary
        except ExportError as error:
            cause = f"it does not export ({error}). The next run tries again, unless engine=torch"
        log.warning("%s: %s.", fallback, cause)
        return None

    def load_ahead(self, read: Read[Any]) -> None:
        """Do the work of the next `load` now, if the export is there and usable."""
        with suppress(OSError, PipelineError):  # `load` meets the same error, and deals with it.
            if (record := _intact_record(self.folder)) and record.details:
                _loaded_ahead[self.folder] = read(self.folder, record.details)
                _mark_used(self.folder)

    def _write(self, folder: Path, write: Write) -> Record:
        with locked(folder):
            if record := _intact_record(folder):  # Another process made it while this one waited.
                return record
            draft = Draft(folder, resumable=False, rerun_token="")
            outcome = write(draft.path)
            if not outcome.details:  # Only the record is kept, so that no later run exports again.
                remove_files(draft.path, sorted(file_sizes(draft.path).keys() - BOOKKEEPING))
            return draft.publish("FetchWeights", self.made_from, outcome)


def drop_loaded_ahead() -> None:
    _loaded_ahead.clear()


def _mark_used(folder: Path) -> None:
    with suppress(OSError):
        (folder / RECORD_FILE).touch()  # Its time is that of the last use.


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
