"""The Ablate stage: one paper's ladder of ablations, as one table."""

import logging
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any

import luigi

from models.errors import suggest
from pipeline.evaluation.ladders import LADDERS, Ladder, Rung, RungRun, ladder_table
from pipeline.evaluation.score_table import TABLE_FILES, to_text, write_table
from pipeline.evaluation.sweeps import merged_assignments, sweep_points
from pipeline.runtime.errors import PipelineError
from pipeline.storage.files import write_text
from pipeline.storage.outputs import Outcome
from tasks.base import Command, Stage, Task, verified
from tasks.parameters import RepeatedParameter
from tasks.results import Score, ScoreFiles

TEXT_FILE = "results.txt"

log = logging.getLogger("reelcap")


class AboutLadder(Task):
    paper: Any = luigi.Parameter("", description=", ".join(LADDERS))
    seeds: Any = RepeatedParameter("", description="each rung for each seed, such as 1,2,3")

    @property
    def ladder(self) -> Ladder:
        if self.paper not in LADDERS:
            raise PipelineError(f"--paper cannot be '{self.paper}'. {suggest(self.paper, LADDERS)}")
        return LADDERS[self.paper]

    def named(self) -> str:
        return ",".join(dict.fromkeys(rung.captioner for rung in self.ladder.rungs))

    @cached_property
    def repeats(self) -> list[tuple[str, int]]:
        """The settings and the fold of each run of a rung."""
        points = sweep_points("", "", self.seeds, [self.fold] if self.fold else range(1, self.folds + 1))
        return [(merged_assignments(own, self.set), own.fold) for own in points]


class LadderTable(AboutLadder, Stage):
    subdirectory = "reports"
    other_change = "it is of other runs"

    def label(self) -> str:
        return self.paper

    def commands(self) -> list[str]:
        return ["Ablate"]

    @cached_property
    def runs(self) -> list[tuple[Rung, ScoreFiles]]:
        """Rungs share each stage that their settings do not tell apart."""
        return [
            (
                rung,
                self.upstream(
                    ScoreFiles, captioners=rung.captioner, set=f"{own},{rung.assignments}", fold=fold
                ),
            )
            for rung in self.ladder.rungs
            for own, fold in self.repeats
        ]

    def inputs(self) -> list[Stage]:
        return list(dict.fromkeys(scores for _, scores in self.runs))

    def made_from(self) -> dict[str, Any]:
        return {"scores": [[rung.name, scores.record.output_hash] for rung, scores in self.runs]}

    def make(self, folder: Path) -> Outcome:
        runs = defaultdict(list)
        for rung, scores in self.runs:
            [predictions] = scores.predictions()
            phases = predictions.phases().items()
            tuned = {name: own.record.details["chosen"] for name, own in phases if len(own.phase.options) > 1}
            corpus = scores.reading.catalogue.corpus
            runs[rung].append(RungRun(predictions.spec, corpus, predictions.folder, scores.folder, tuned))
        table = ladder_table(self.ladder, runs)
        for name in TABLE_FILES:
            write_table(table, folder / name)
        write_text(folder / TEXT_FILE, to_text(table))
        return Outcome(f"{len(runs)} rungs")


class Ablate(AboutLadder, Command):
    """Train a paper's ablations, and test each against a control."""

    def requires(self) -> LadderTable:
        return self.upstream(LadderTable)

    def check(self) -> None:
        if self.captioners or self.init_from:
            raise PipelineError(
                "Ablate trains the captioners of --paper anew. Leave out --captioners and --init-from."
            )
        settings, fold = self.repeats[0]
        self.upstream(Score, set=settings, fold=fold).check()


@Ablate.event_handler(luigi.Event.SUCCESS)
@Ablate.event_handler(luigi.Event.DEPENDENCY_PRESENT)
def show_table(task: Ablate) -> None:
    table = task.requires()
    with verified([table]):
        print(f"\n{(table.folder / TEXT_FILE).read_text(encoding='utf-8')}\n", flush=True)
    log.info("This table is in %s, as CSV, Markdown and LaTeX too", table.folder)
