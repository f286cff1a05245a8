"""Published runs, read back and grouped by all but their seeds and folds."""

import logging
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from models.errors import LUIGI, suggest
from pipeline.evaluation.published import RUN_FILE, flags_of, read_run_file
from pipeline.evaluation.results import RESULTS_FILE, STATISTICS_FILE
from pipeline.runtime.errors import PipelineError
from pipeline.scoring.statistics import Statistics, read_statistics
from pipeline.settings.general import RESULT_SETTINGS
from pipeline.settings.resolve import COMMON_SECTION
from pipeline.storage.checksums import damaged_files, has_checksum
from pipeline.storage.files import digest, has_fields, read_json

log = logging.getLogger("reelcap")


@dataclass(frozen=True)
class SavedRun:
    """A published run, read back from runs/<name>/."""

    name: str
    description: Mapping[str, Any]  # The content of its run.json.
    rows: Mapping[str, Mapping[str, Any]]  # Each captioner's scores.
    statistics: Mapping[str, Statistics]  # This is empty if the Score stage's output was deleted.

    @property
    def corpus(self) -> list[str]:
        """The output of its ReadCorpus stage."""
        return [output for output in self.description.get("outputs", ()) if output.startswith("corpus/")]

    @property
    def settings(self) -> dict[str, Any]:
        """All that it was run with, named as for --set or as flags."""
        run_file = self.description
        values = {"dataset": run_file["dataset"] or "demo", "preset": run_file["preset"]}
        values |= {flag: run_file.get(flag, "") for flag in ("limit", "folds", "fold")}
        values["init-from"] = run_file.get("start", {}).get("model", "")
        values |= {f"{name}.code": source[:8] for name, source in run_file.get("plugins", {}).items()}
        for section, settings in run_file["settings"].items():
            prefix = "" if section == COMMON_SECTION else f"{section}."
            values |= {prefix + key: value for key, value in settings.items()}
        return values

    @property
    def repeat(self) -> str:
        return digest({key: value for key, value in self.settings.items() if is_repeat(key)})

    @property
    def experiment(self) -> str:
        """A name that is equal for runs that differ only in their seed or fold."""
        no_effect = self.description["settings"].get(COMMON_SECTION, {}).keys() - RESULT_SETTINGS
        settings = {k: value for k, value in self.settings.items() if not (is_repeat(k) or k in no_effect)}
        is_edited = {name: "old_code" in row for name, row in self.rows.items()}
        return digest(settings, is_edited, [] if settings["folds"] else self.corpus)


def is_repeat(setting: str) -> bool:
    return setting == "fold" or setting.endswith(".seed")


def group_name(run: str) -> str:
    """Return a run's name without its seed and fold."""
    return re.sub(r"(^|,)([\w-]+\.)?(seed|fold)=\d+", "", run).lstrip(",")


def how_to_finish(work_dir: Path, name: str) -> str:
    if not (flags := flags_of(work_dir / "runs" / name, work_dir)):
        return "Give the command that made it again."
    is_named = (read_run_file(work_dir / "runs" / name) or {}).get("named", True)
    stem = re.sub(r",?fold=\d+$", "", name)  # --fold adds that again
    return f"Run `{LUIGI} RunAll {shlex.join(['--run', stem, *flags] if is_named and stem else flags)}`."


def read_run(work_dir: Path, name: str) -> SavedRun | None:
    """Read a run, or return None if its publishing was interrupted or its files are damaged."""
    folder = work_dir / "runs" / name
    description, results = read_run_file(folder), read_json(folder / RESULTS_FILE)
    rows = (results or {}).get("captioners")
    if not (description and description["stamp"] and rows):
        return None
    has_scores = all("CIDEr" in row for row in rows.values())
    if not (has_scores and has_fields(description, dataset=str, preset=str, settings=dict)):
        return None
    checksum = description["checksums"].get(RESULTS_FILE)
    if checksum and not has_checksum(folder / RESULTS_FILE, checksum):
        return None
    statistics: dict[str, Statistics] = {}
    for output in description["outputs"]:
        scored = (read_json(work_dir / output / RESULTS_FILE) or {}).get("captioners", {})
        is_same = all(scored.get(key, {}).get("CIDEr") == row["CIDEr"] for key, row in rows.items())
        if is_same and not damaged_files(work_dir / output):
            statistics = read_statistics(work_dir / output / STATISTICS_FILE)
    return SavedRun(name, description, rows, statistics)


def read_runs(work_dir: Path, names: Sequence[str]) -> list[SavedRun]:
    """Read the named runs and groups of runs, or all runs if no names are given."""
    known = sorted(path.parent.name for path in work_dir.glob(f"runs/*/{RUN_FILE}"))
    runs = []
    typed = [Path(name).name for name in names]  # A run's path is accepted too.
    groups = (
        [run_name for run_name in known if name in (run_name, group_name(run_name))] or [name]
        for name in typed
    )
    for name in dict.fromkeys(run_name for group in groups for run_name in group) or known:
        if known and name not in known:
            raise PipelineError(f"There is no run '{name}' in {work_dir}. {suggest(name, known)}")
        if run := read_run(work_dir, name):
            runs.append(run)
        elif known:
            problem = f"The run '{name}' is unfinished or damaged. {how_to_finish(work_dir, name)}"
            if not (read_run_file(work_dir / "runs" / name) or {}).get("scored", True):
                problem = f"The run '{name}' has no scores, since its data set has no test split."
            if names:
                raise PipelineError(problem)
            log.warning("%s", problem)
    if not runs:
        command = f"{LUIGI} RunAll --dataset PATH --work-dir {shlex.quote(str(work_dir))}"
        raise PipelineError(f"{work_dir} has no finished runs. Check --work-dir, or make one: `{command}`.")
    return runs


def group_runs(runs: Sequence[SavedRun]) -> dict[str, list[SavedRun]]:
    """Group, under a label, the runs that differ only in their seed or fold."""
    by_name: dict[tuple[str, str], list[SavedRun]] = {}
    for run in runs:
        by_name.setdefault((group_name(run.name), run.experiment), []).append(run)
    groups: list[list[SavedRun]] = []
    for named in by_name.values():
        # Seeds may have been given by hand, under any names. One that was run twice counts once.
        alike = (group for group in groups if group[0].experiment == named[0].experiment)
        repeats = {run.repeat for run in named}
        if joined := next(
            (group for group in alike if repeats.isdisjoint(run.repeat for run in group)), None
        ):
            joined += named
        else:
            groups.append(named)

    labelled: dict[str, list[SavedRun]] = {}
    for group in sorted(groups, key=len):
        names = dict.fromkeys(group_name(run.name) or run.description["preset"] for run in group)
        label = "+".join(names) if len(group) > 1 else group[0].name
        labelled[f"{label} ({len(group)} runs)" if label in labelled else label] = group
    return labelled
