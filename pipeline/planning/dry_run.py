"""What a command will do and cost, before it does anything."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pipeline.planning.costs import Cost, estimate, format_totals
from pipeline.planning.reasons import why
from pipeline.planning.stage import Stage
from pipeline.runtime.errors import USER_ERRORS
from pipeline.storage.files import digest


def rate_name(stage: Stage) -> str:
    """Return a name that is equal for stages that work at about the same rate on this machine."""
    config, general = stage.config, stage.config.settings.general
    conditions = [config.preset, config.flags.executor, general.device, general.precision, general.java]
    return digest(stage.subdirectory, stage.title, conditions)


def estimate_costs(stages: Sequence[Stage]) -> dict[Stage, Cost]:
    """Estimate the cost of each stage that is not done. One that several runs share counts once."""
    distinct = {stage.identity: stage for stage in reversed(stages) if not stage.is_done()}
    costs = {}
    for stage in distinct.values():
        with suppress(*USER_ERRORS, OSError):  # The stage reports the error when it runs.
            costs[stage] = estimate(rate_name(stage), stage.workload())
    return costs


def dry_run_lines(stages: Sequence[Stage], costs: dict[Stage, Cost], work_dir: Path) -> Iterator[str]:
    """Yield each stage's state, with its reason and cost if it has to run, and then the totals."""
    listed = set()
    for stage in stages:
        if stage.is_done():
            yield f"done   {stage.title}"
            continue
        yield f"to do  {stage.title}"
        if stage.identity in listed:
            yield "         shared with a run above"
        else:
            cost = str(costs.get(stage, ""))
            yield f"         {why(stage)}" + (f" [{cost}]" if cost else "")
        listed.add(stage.identity)
    if costs:
        yield f"\n{format_totals([*costs.values()], work_dir)}"
