"""A stage's output: a folder that is built under a temporary name, given a record, and renamed into place."""

import logging
import os
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from pipeline.storage.checksums import (
    CHECKSUMS_FILE,
    damaged_files,
    lists_all,
    read_checksums,
    write_checksums,
)
from pipeline.storage.files import (
    digest,
    file_digest,
    file_sizes,
    flush_files,
    has_fields,
    has_files,
    read_json,
    remove_folder,
    sweep,
    write_json,
    write_text,
)
from pipeline.storage.ownership import MARKER_FILE, keep_as_backup, mark, remove_files

RECORD_FILE = "record.json"
TOKEN_FILE = "rerun-token"
BOOKKEEPING = (RECORD_FILE, CHECKSUMS_FILE, MARKER_FILE)  # Every output has these files.
STORED_NAMES = {"output_hash": "stamp", "partial_hashes": "facets"}  # the keys of these fields in record.json

log = logging.getLogger("reelcap")


@dataclass(frozen=True)
class Outcome:
    """What a stage reports about the work that it did."""

    summary: str  # One line for the log.
    details: dict[str, Any] = field(default_factory=dict)
    partial_hashes: dict[str, str] = field(default_factory=dict)  # Digests of the parts that stages read.


@dataclass(frozen=True)
class Record:
    stage: str
    made_from: dict[str, Any]  # The stage's fingerprint.
    token: str  # It differs after each --rerun, so that later stages run again even if no byte differs.
    output_hash: str  # Later stages put this into their fingerprints.
    partial_hashes: dict[str, str]  # A stage that reads only one part uses that part's hash instead.
    sizes: dict[str, int]
    summary: str
    details: dict[str, Any]
    seconds: float


def load_record(folder: Path) -> Record | None:
    """Return the folder's record, or None if it is absent or damaged."""
    stored = read_json(folder / RECORD_FILE) or {}
    saved: dict[str, Any] = {
        entry.name: stored.get(STORED_NAMES.get(entry.name, entry.name)) for entry in fields(Record)
    }
    kinds = dict.fromkeys(("stage", "token", "output_hash", "summary"), str)
    kinds |= dict.fromkeys(("made_from", "partial_hashes", "sizes", "details"), dict)  # type: ignore[arg-type]
    if not has_fields(saved, **kinds, seconds=(int, float)):
        return None
    return None if RECORD_FILE in damaged_files(folder, RECORD_FILE.__eq__) else Record(**saved)


def read_record(folder: Path) -> Record | None:
    """Return the folder's record if every file that it lists has a checksum and the recorded size."""
    if not (folder / RECORD_FILE).exists():
        return None
    if not (record := load_record(folder)):
        log.warning("%s is damaged, so its stage counts as not done.", folder / RECORD_FILE)
        return None
    if not lists_all(folder, {RECORD_FILE, *record.sizes}):
        log.warning("%s is missing or damaged, so its stage counts as not done.", folder / CHECKSUMS_FILE)
        return None
    return record if has_files(folder, record.sizes) else None


def output_files(folder: Path) -> list[str]:
    """Return the files reelcap wrote to an output, ordered so that an interrupted removal can resume."""
    record = load_record(folder)
    made = {*(record.sizes if record else ()), *read_checksums(folder)}
    return [RECORD_FILE, *sorted(made - set(BOOKKEEPING)), CHECKSUMS_FILE, MARKER_FILE]


def remove_damaged_files(folder: Path) -> list[str]:
    """Remove and returns an output's files that fail their checksums. Its stage then counts as not done."""
    damaged = damaged_files(folder)
    remove_files(folder, damaged)
    return damaged


def discard_output(folder: Path) -> None:
    """Remove an output. If the folder holds other files too, it is kept under another name."""
    if folder.is_dir() and not folder.is_symlink():
        remove_files(folder, output_files(folder))
        with suppress(OSError):
            folder.rmdir()
    if os.path.lexists(folder):
        log.warning(
            "%s holds files that may be yours, so it is kept as %s.", folder, keep_as_backup(folder).name
        )


def read_token(folder: Path) -> str:
    path = folder / TOKEN_FILE
    return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""


def reset_for_rerun(folder: Path, token: str) -> None:
    """Empty the folder, unless this same --rerun has done so already."""
    if read_token(folder) != token:
        remove_folder(folder)
        folder.mkdir(parents=True)
        write_text(folder / TOKEN_FILE, token)


def draft_of(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.partial")


class Draft:
    """An output that is being written. The caller must hold the folder's lock."""

    def __init__(self, folder: Path, resumable: bool, rerun_token: str) -> None:
        self.folder = folder
        self.path = draft_of(folder)
        self.started = time.monotonic()
        # A killed --rerun resumes with its token, and a damaged output is rebuilt with the token it had.
        token = rerun_token or read_token(self.path) or read_token(folder)
        if not resumable:
            remove_folder(self.path)
        if token:
            reset_for_rerun(self.path, token)
        mark(self.path, folder.name)
        discard_output(folder)
        sweep(self.path)
        for name in (folder.name, self.path.name):  # An interrupted removal may have left temporary folders.
            sweep(folder.parent, name)

    def publish(self, stage: str, made_from: dict[str, Any], outcome: Outcome) -> Record:
        """Write the output's record and checksums, and move it into place."""
        token = read_token(self.path)
        flush_files(self.path)
        sizes = {name: size for name, size in file_sizes(self.path).items() if name not in BOOKKEEPING}
        checksums = {name: file_digest(self.path / name) for name in sizes}
        # Sub-folders hold a store's chunks and the like, which the files beside them describe.
        contents = {name: checksum for name, checksum in checksums.items() if "/" not in name}
        record = Record(
            stage=stage,
            made_from=made_from,
            token=token,
            output_hash=digest(made_from, token, contents),
            partial_hashes={name: digest(token, value) for name, value in outcome.partial_hashes.items()},
            sizes=sizes,
            summary=outcome.summary,
            details=outcome.details,
            seconds=round(time.monotonic() - self.started, 2),
        )
        stored = {STORED_NAMES.get(name, name): value for name, value in asdict(record).items()}
        write_json(self.path / RECORD_FILE, stored)
        write_checksums(self.path, {**checksums, RECORD_FILE: file_digest(self.path / RECORD_FILE)})
        self.path.rename(self.folder)
        return record
