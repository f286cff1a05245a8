"""A pool of shards, as its receipts tell it: which keys are done, and which failed."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.decoding.errors import may_pass
from pipeline.files import has_files, read_json, sweep, write_json, write_text
from pipeline.locks import locked
from pipeline.outputs import start_anew

RECEIPT_FILE = "receipt.json"
VISITOR_FILE = "last-command"


@dataclass(frozen=True)
class Attempt:
    """One command's go at filling pools."""

    command: str
    rerun_token: str = ""
    retry_failed: bool = False
    is_part: bool = False  # one of several jobs at once, each with keys of its own


def read_receipt(shard: Path) -> dict[str, Any] | None:
    """None unless the shard is whole. Its items then count as not yet done."""
    receipt = read_json(shard / RECEIPT_FILE)
    return receipt if receipt and has_files(shard, receipt.get("sizes", {})) else None


def shards_in(pool: Path) -> list[Path]:
    return sorted(pool.glob("[!.]*"))


class Receipts:
    """Each receipt is read once, however often the pool is looked at again."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.settled: set[str] = set()
        self._read: set[Path] = set()
        self.refresh()

    def refresh(self) -> None:
        for shard in shards_in(self.folder):
            if shard not in self._read and (receipt := read_receipt(shard)):
                self.settled.update(receipt["keys"], receipt["failures"])
                if receipt["keys"]:  # one of failures alone may yet be replaced
                    self._read.add(shard)


def forget_failures(pool: Path, every: bool) -> None:
    """Those that may have been the machine's fault, or every one."""
    for shard in shards_in(pool):
        if receipt := read_json(shard / RECEIPT_FILE):
            kept = {
                key: cause for key, cause in receipt["failures"].items() if not (every or may_pass(cause))
            }
            if kept != receipt["failures"]:
                write_json(shard / RECEIPT_FILE, {**receipt, "failures": kept}, indent=None)


@contextmanager
def open_pool(pool: Path, attempt: Attempt) -> Iterator[None]:
    """Lock it for filling, and clear away what earlier commands left."""
    with locked(pool, shared=attempt.is_part):
        if attempt.rerun_token:
            start_anew(pool, attempt.rerun_token)
        pool.mkdir(exist_ok=True)
        visitor = pool / VISITOR_FILE
        if not attempt.is_part and not (visitor.exists() and visitor.read_text("utf-8") == attempt.command):
            sweep(pool)
            forget_failures(pool, attempt.retry_failed)
            write_text(visitor, attempt.command)
        yield
