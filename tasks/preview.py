"""What a command will do and cost, before it does anything."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from pipeline.runtime.errors import USER_ERRORS
from pipeline.upkeep.costs import Cost, disk_warning, estimate, format_totals
from tasks.reasons import why

if TYPE_CHECKING:
    from tasks.base import Stage, Task

log = logging.getLogger("reelcap")


def costs_of(stages: Sequence["Stage"]) -> dict["Stage", Cost]:
    """The cost of each stage that is to do. One that several runs share counts once."""
    distinct = {stage.identity: stage for stage in reversed(stages) if not stage.complete()}
    costs = {}
    for stage in distinct.values():
        with suppress(*USER_ERRORS, OSError):  # the stage itself reports it
            costs[stage] = estimate(stage.workload())
    return costs


def preview(command: "Task") -> None:
    """Warn if the run cannot fit its disk. With --dry-run, list the stages and stop."""
    stages, work_dir = command.stages(), command.plan.work_dir
    costs = costs_of(stages)
    with suppress(OSError):
        if warning := disk_warning([*costs.values()], work_dir):
            log.warning("%s", warning)
    if not command.dry_run:
        return
    listed = set()
    for stage in stages:
        print(f"{'done' if stage.complete() else 'to do':6} {stage.title}")
        if not stage.complete():
            is_shared, cost = stage.identity in listed, str(costs.get(stage, ""))
            note = "shared with a run above" if is_shared else why(stage) + f" [{cost}]" * bool(cost)
            print(f"{'':8} {note}")
            listed.add(stage.identity)
    if costs:
        print(f"\n{format_totals([*costs.values()], work_dir)}")
    raise SystemExit(0)
