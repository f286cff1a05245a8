"""Why a stage has to run: how it differs from its most similar earlier output, and where the change began."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.planning.changes import differing_keys, setting_changes
from pipeline.planning.stage import Stage, lineage
from pipeline.runtime.errors import USER_ERRORS
from pipeline.storage.outputs import RECORD_FILE, Record, draft_of, read_record
from pipeline.upkeep.command_log import outputs_used_by

NEVER_RUN = "never run"
MAX_CHANGES_SHOWN = 4


@dataclass(frozen=True)
class Reason:
    stage: str
    changes: tuple[str, ...]  # What changed in this stage itself.
    origin: "Reason | None" = None  # The reason of the first upstream stage that changed.

    def __str__(self) -> str:
        changes, hidden = list(self.changes[:MAX_CHANGES_SHOWN]), self.changes[MAX_CHANGES_SHOWN:]
        if hidden:
            changes.append(f"and {len(hidden)} more")
        follows = f"follows {self.origin.stage} ({self.origin})" if self.origin else ""
        return "; ".join(filter(None, [", ".join(changes), follows]))


def why(stage: Stage) -> str:
    try:
        return str(_reason(stage))
    except USER_ERRORS as error:  # The stage will meet the same error when it runs.
        return str(error)


def _reason(stage: Stage, hashes_read_before: Set[str] = frozenset()) -> Reason:
    """Return the reason of a stage that has to run, or that has run since a later stage last read it.

    `hashes_read_before` are the input hashes of that later stage's earlier output.
    """
    if state := _state_of_output(stage):
        return Reason(stage.title, (state,))
    candidates, is_located = dict(stage.earlier_outputs()), stage.can_locate()
    if is_located:
        candidates.pop(stage.folder, None)
    if stage.is_done():
        read = {
            folder: record for folder, record in candidates.items() if _hashes(record) & hashes_read_before
        }
        if not read and stage.record.token:
            return Reason(stage.title, ("it was done again with --rerun",))
        candidates = read or candidates
    if not candidates:
        return Reason(stage.title, (NEVER_RUN,))

    now: dict[str, Any] = stage.fingerprint if is_located else {"settings": stage.settings()}
    comparable = {
        folder: record.made_from
        for folder, record in candidates.items()
        if record.made_from.get("version") == stage.version and "contents" in record.made_from
    }
    if not comparable:
        return Reason(stage.title, ("this release of reelcap makes it differently",))
    folder = _most_similar(stage, now, comparable)
    before = comparable[folder]
    origin = _first_change(stage, set(now.get("inputs", ())) - set(before["inputs"]), set(before["inputs"]))
    changes = stage.detailed_changes(folder) or _fingerprint_changes(before, now)
    changes = [change for change in changes if not (origin and change in origin.changes)]
    return Reason(stage.title, tuple(changes or ([] if origin else ["its inputs changed"])), origin)


def _hashes(record: Record) -> set[str]:
    return {record.output_hash, *record.partial_hashes.values()}


def _state_of_output(stage: Stage) -> str:
    """Return why a stage has to run although its fingerprint has not changed, or "" if that is not so."""
    if stage.is_rerun:
        return "--rerun was given"
    if not stage.can_locate() or stage.is_done():
        return ""
    if stage.folder.exists():
        return "--retry-failed was given" if read_record(stage.folder) else "its output is damaged"
    return "it was left unfinished" if draft_of(stage.folder).exists() else ""


def _fingerprint_changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """List the changes in settings and contents. `now` has no contents until the inputs are done."""
    contents = differing_keys(before["contents"], now.get("contents", before["contents"]))
    return setting_changes(before["settings"], now["settings"]) + [f"{name} changed" for name in contents]


def _most_similar(stage: Stage, now: Mapping[str, Any], fingerprints: Mapping[Path, Any]) -> Path:
    """Return the output that differs least. A tie goes to the one this command used last, then the newest."""
    used = outputs_used_by(stage.config.work_dir, stage.config.log_name)

    def distance(folder: Path) -> tuple[int, bool, int]:
        new_inputs = set(now.get("inputs", ())) - set(fingerprints[folder]["inputs"])
        differences = len(_fingerprint_changes(fingerprints[folder], now)) + len(new_inputs)
        return differences, folder not in used, -(folder / RECORD_FILE).stat().st_mtime_ns

    return min(fingerprints, key=distance)


def _first_change(stage: Stage, new_hashes: Set[str], hashes_read_before: Set[str]) -> Reason | None:
    """Return the reason of the first upstream stage that is not done, or whose output is new to this one."""
    never_run = None
    for upstream in lineage(stage.upstream):
        if not upstream.is_done() or _hashes(upstream.record) & new_hashes:
            reason = _reason(upstream, hashes_read_before)
            origin = reason.origin or reason
            if origin.changes != (NEVER_RUN,):
                return origin
            never_run = never_run or origin
    return never_run
