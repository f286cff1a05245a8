"""A stage's output: a folder that is built aside, given a record, and renamed into place."""

import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pipeline.files import (
    digest,
    file_digest,
    file_sizes,
    flush_files,
    has_files,
    read_json,
    remove_folder,
    sweep,
    write_json,
    write_text,
)

RECORD_FILE = "record.json"
TOKEN_FILE = "rerun-token"


@dataclass(frozen=True)
class Outcome:
    """What a stage says of the work that it did."""

    summary: str  # one line for the log
    details: dict[str, Any] = field(default_factory=dict)
    facets: dict[str, str] = field(default_factory=dict)  # digests of the parts that others depend on


@dataclass(frozen=True)
class Record:
    stage: str
    made_from: dict[str, Any]  # all that the folder's fingerprint covers
    token: str  # differs after each --rerun, so that what follows is done again even if no byte differs
    stamp: str  # what dependants put in their own fingerprints
    facets: dict[str, str]  # likewise, for those that depend on a part only
    sizes: dict[str, int]
    summary: str
    details: dict[str, Any]
    seconds: float


def read_record(folder: Path) -> Record | None:
    """The folder's record, if the folder is whole."""
    saved = read_json(folder / RECORD_FILE)
    return Record(**saved) if saved and has_files(folder, saved["sizes"]) else None


def read_token(folder: Path) -> str:
    path = folder / TOKEN_FILE
    return path.read_text(encoding="utf-8") if path.exists() else ""


def start_anew(folder: Path, token: str) -> None:
    """Empty the folder, unless this same --rerun has done so already."""
    if read_token(folder) != token:
        remove_folder(folder)
        folder.mkdir(parents=True)
        write_text(folder / TOKEN_FILE, token)


class Draft:
    """An output on its way. Whoever makes one holds the folder's lock."""

    def __init__(self, folder: Path, resumable: bool, rerun_token: str) -> None:
        self.folder = folder
        self.path = folder.with_name(f"{folder.name}.partial")
        self.started = time.monotonic()
        token = rerun_token or read_token(self.path)  # a killed --rerun goes on as one
        if not resumable:
            remove_folder(self.path)
        if token:
            start_anew(self.path, token)
        self.path.mkdir(parents=True, exist_ok=True)
        remove_folder(folder)
        sweep(self.path)
        for name in (folder.name, self.path.name):  # whose removal was cut short
            sweep(folder.parent, name)

    def publish(self, stage: str, made_from: dict[str, Any], outcome: Outcome) -> Record:
        token = read_token(self.path)
        (self.path / RECORD_FILE).unlink(missing_ok=True)
        flush_files(self.path)
        sizes = file_sizes(self.path)
        # Sub-folders hold a store's chunks and the like, which the files beside them describe.
        contents = {name: file_digest(self.path / name) for name in sizes if "/" not in name}
        record = Record(
            stage=stage,
            made_from=made_from,
            token=token,
            stamp=digest(made_from, token, contents),
            facets={name: digest(token, value) for name, value in outcome.facets.items()},
            sizes=sizes,
            summary=outcome.summary,
            details=outcome.details,
            seconds=round(time.monotonic() - self.started, 2),
        )
        write_json(self.path / RECORD_FILE, asdict(record))
        self.path.rename(self.folder)
        return record
