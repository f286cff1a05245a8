"""Why a stage is to do: how it differs from its most similar earlier output, and where that began."""

from collections.abc import Set
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.runtime.errors import USER_ERRORS
from pipeline.storage.outputs import RECORD_FILE, Record, draft_of, read_record
from pipeline.upkeep.changes import flattened
from pipeline.upkeep.command_log import outputs_used_by

if TYPE_CHECKING:
    from tasks.base import Stage

NEVER_RUN = "never run"
MAX_SHOWN = 4


@dataclass(frozen=True)
class Reason:
    stage: str
    changes: tuple[str, ...]  # the stage's own
    first: "Reason | None" = None  # of the first stage that changed, if that is an earlier one

    def __str__(self) -> str:
        more = len(self.changes) - MAX_SHOWN
        own = ", ".join([*self.changes[:MAX_SHOWN], *[f"and {more} more"] * (more > 0)])
        earlier = f"follows {self.first.stage} ({self.first})" if self.first else ""
        return "; ".join(filter(None, [own, earlier]))


def why(stage: "Stage") -> str:
    try:
        return str(reason_for(stage))
    except USER_ERRORS as error:  # which the stage itself will meet
        return str(error)


def hashes_of(record: Record) -> set[str]:
    return {record.output_hash, *record.partial_hashes.values()}


def values_in(made_from: dict[str, Any]) -> set[Any]:
    return {value for _, value in flattened(made_from)}


def own_state(stage: "Stage") -> str:
    """Why a stage is to do although nothing has changed, if that is so."""
    if stage.rerun_token:
        return "--rerun was given"
    if not stage.can_locate() or stage.complete():
        return ""
    if stage.folder.exists():
        return "--retry-failed was given" if read_record(stage.folder) else "its output is damaged"
    return "it was left unfinished" if draft_of(stage.folder).exists() else ""


def most_similar(stage: "Stage", now: dict[str, Any], others: dict[Path, Record]) -> Path:
    """Of equally similar outputs, the one that this command used last time, or else the newest."""
    values, used = set(flattened(now)), outputs_used_by(stage.plan.work_dir, stage.command_kind)

    def distance(folder: Path) -> tuple[int, bool, int]:
        theirs = flattened({key: others[folder].made_from.get(key) for key in now})
        return len(values ^ set(theirs)), folder not in used, -(folder / RECORD_FILE).stat().st_mtime_ns

    return min(others, key=distance)


def reason_for(stage: "Stage", read_before: Set[Any] = frozenset()) -> Reason:
    """The stage may be done by now. `read_before` has the hashes that a later stage last read."""
    if state := own_state(stage):
        return Reason(stage.title, (state,))
    others, is_located = dict(stage.siblings()), stage.can_locate()
    if is_located:
        others.pop(stage.folder, None)
    if stage.complete():
        read = {folder: record for folder, record in others.items() if hashes_of(record) & read_before}
        if not read and stage.record.token:
            return Reason(stage.title, ("it was done again with --rerun",))
        others = read or others
    if not others:
        return Reason(stage.title, (NEVER_RUN,))

    now = stage.cache_key if is_located else stage.known_part()
    folder = most_similar(stage, now, others)
    before = values_in(others[folder].made_from)
    first = first_change(stage, values_in(now) - before, before)
    changes = [own for own in stage.changes(folder, others[folder]) if not (first and own in first.changes)]
    return Reason(stage.title, tuple(changes or ([] if first else [stage.other_change])), first)


def first_change(stage: "Stage", new_hashes: Set[Any], read_before: Set[Any]) -> Reason | None:
    """Of the inputs that are to do or that the stage has not read yet, the reason of the first."""
    lineage, never_run = set(stage.lineage()[1:]), None
    for earlier in stage.stages():
        if earlier in lineage and (not earlier.complete() or hashes_of(earlier.record) & new_hashes):
            reason = reason_for(earlier, read_before)
            first = reason.first or reason
            if first.changes != (NEVER_RUN,):
                return first
            never_run = never_run or first
    return never_run
