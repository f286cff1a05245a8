"""What each command set out to do and how far it came. Nothing but `status` and `clean` reads it."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipeline.locks import is_held, try_lock

JOURNALS = "journals"


class Journal:
    """Lines of JSON that are only added to, so that all of a command's processes can write them."""

    def __init__(self, work_dir: Path, kind: str, invocation: str, command: str, dataset: str) -> None:
        """`kind` is equal for commands of which only the latest matters."""
        self.path = work_dir / JOURNALS / f"{kind}-{invocation[:8]}.jsonl"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        for earlier in self.path.parent.glob(f"{kind}-*.jsonl"):
            if not is_held(earlier.with_suffix(".lock")):
                earlier.unlink(missing_ok=True)
                earlier.with_suffix(".lock").unlink(missing_ok=True)
        self.alive = try_lock(self.path.with_suffix(".lock"), wait=True)
        self.write(command=command, dataset=dataset, started=time.time())

    def write(self, **entry: Any) -> None:
        with (
            suppress(OSError),
            self.path.open("a", encoding="utf-8") as file,
        ):  # a full disk has its own error
            file.write(json.dumps(entry) + "\n")

    def close(self) -> None:
        if self.alive:
            self.alive.close()


@dataclass
class Account:
    """A journal, as it reads."""

    command: str
    dataset: str
    started: float
    is_live: bool
    stages: dict[str, dict[str, str]] = field(default_factory=dict)  # title, state, and any folder and error

    @property
    def is_finished(self) -> bool:
        return all(stage["state"] == "done" for stage in self.stages.values())


def read_journals(work_dir: Path) -> list[Account]:
    """Oldest first."""
    accounts = []
    for path in (work_dir / JOURNALS).glob("*.jsonl"):
        entries = []
        with suppress(ValueError, FileNotFoundError):  # a kill may have cut the last line short
            for line in path.read_text(encoding="utf-8").splitlines():
                entries.append(json.loads(line))
        if entries:
            account = Account(**entries[0], is_live=is_held(path.with_suffix(".lock")))
            for entry in entries[1:]:
                account.stages.setdefault(entry.pop("id"), {}).update(entry)
            accounts.append(account)
    return sorted(accounts, key=lambda account: account.started)
