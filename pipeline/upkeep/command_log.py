"""Command logs: each command's stages and their states. No stage's output depends on them."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from pipeline.storage.files import has_fields
from pipeline.storage.locks import is_held, try_lock

COMMAND_LOGS = "journals"


@dataclass(frozen=True)
class CommandLogFile:
    """A command's log file. It is append-only JSON Lines, so all of its processes can write to it."""

    path: Path

    @classmethod
    def named(cls, work_dir: Path, kind: str, invocation: str) -> "CommandLogFile":
        """Locate the log of one invocation. Of the commands with the same `kind`, only the latest matters."""
        return cls(work_dir / COMMAND_LOGS / f"{kind}-{invocation[:8]}.jsonl")

    def begin(self, command: str, dataset: str) -> BinaryIO | None:
        """Start the log, and return the lock that marks the command as running."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        lock = try_lock(self.path.with_suffix(".lock"), wait=True)
        self.write(command=command, dataset=dataset, started=time.time())
        return lock

    def write(self, **entry: Any) -> None:
        # The stage itself reports a full disk.
        with suppress(OSError), self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(entry) + "\n")

    def delete_earlier(self) -> None:
        """Delete earlier logs of this kind. Call it only on success, so old results outlive a failure."""
        for other in self.path.parent.glob(f"{self.path.stem.rpartition('-')[0]}-{'[0-9a-f]' * 8}.jsonl"):
            if other != self.path and not is_held(other.with_suffix(".lock")):
                with suppress(OSError):
                    other.unlink()
                    other.with_suffix(".lock").unlink()


@dataclass
class CommandLog:
    """The contents of a command's log file."""

    command: str
    dataset: str
    started: float
    is_live: bool
    stages: dict[str, dict[str, str]] = field(default_factory=dict)  # title, state, and any folder and error

    @property
    def is_finished(self) -> bool:
        return all(stage["state"] == "done" for stage in self.stages.values())


def _entries(path: Path) -> list[dict[str, Any]]:
    """Parse a log file, skipping lines that are damaged or were truncated by a kill."""
    entries = []
    with suppress(FileNotFoundError, IsADirectoryError):
        for line in path.read_bytes().splitlines():
            with suppress(ValueError, TypeError):
                entries.append(dict(json.loads(line)))
    return entries


def read_command_logs(work_dir: Path, kind: str = "*") -> list[CommandLog]:
    """Read the work folder's command logs, oldest first."""
    command_logs = []
    for path in (work_dir / COMMAND_LOGS).glob(f"{kind}-{'[0-9a-f]' * 8}.jsonl"):
        first, *entries = _entries(path) or [{}]
        if has_fields(first, command=str, dataset=str, started=float):
            is_live = is_held(path.with_suffix(".lock"))
            command_log = CommandLog(first["command"], first["dataset"], first["started"], is_live)
            for entry in entries:
                if has_fields(entry, id=str, title=str, state=str, folder=(str, type(None))):
                    command_log.stages.setdefault(entry.pop("id"), {}).update(entry)
            command_logs.append(command_log)
    return sorted(command_logs, key=lambda command_log: command_log.started)


def outputs_used_by(work_dir: Path, kind: str) -> set[Path]:
    stages = (stage for log in read_command_logs(work_dir, kind) for stage in log.stages.values())
    return {work_dir / stage["folder"] for stage in stages if stage.get("folder")}
