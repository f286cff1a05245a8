"""The Ablate stage: one paper's ladder of ablations, as one table."""

import logging
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any

import luigi

from models.errors import suggest
from pipeline.evaluation.ladders import LADDERS, Rung, RungRun, ladder_table
from pipeline.evaluation.score_table import TABLE_FILES, to_text, write_table
from pipeline.planning.config import RunConfig
from pipeline.runtime.errors import PipelineError
from pipeline.storage.files import write_text
from pipeline.storage.outputs import Outcome
from tasks.base import Command
from tasks.parameters import RepeatedParameter, ValueParameter
from tasks.results import ScoreStage, check_scoring
from tasks.stage import StageTask, verified

TEXT_FILE = "results.txt"

log = logging.getLogger("reelcap")


class LadderStage(StageTask):
    command, subdirectory = "Ablate", "reports"

    paper: Any = luigi.Parameter()
    repeats: Any = ValueParameter()  # A configuration for each seed and fold.

    def label(self) -> str:
        return self.paper

    def inputs(self) -> list[ScoreStage]:
        return [scores for _, scores in self.runs]

    def contents(self) -> dict[str, object]:
        return {"the list of runs": [rung.name for rung, _ in self.runs]}

    def make(self, folder: Path) -> Outcome:
        runs = defaultdict(list)
        for rung, scores in self.runs:
            [predictions] = scores.predictions()
            phases = predictions.phases().items()
            tuned = {
                name: stage.record.details["chosen"] for name, stage in phases if len(stage.phase.options) > 1
            }
            runs[rung].append(
                RungRun(predictions.spec, scores.corpus, predictions.folder, scores.folder, tuned)
            )
        table = ladder_table(LADDERS[self.paper], runs)
        for name in TABLE_FILES:
            write_table(table, folder / name)
        write_text(folder / TEXT_FILE, to_text(table))
        return Outcome(f"{len(runs)} rungs")

    @cached_property
    def runs(self) -> list[tuple[Rung, ScoreStage]]:
        """The scores of each rung in each repeat. Rungs share the stages that their settings agree on."""

        def scores(rung: Rung, repeat: RunConfig) -> ScoreStage:
            assignments = f"{repeat.flags.set},{rung.assignments}"
            return ScoreStage(config=repeat.with_flags(captioners=rung.captioner, set=assignments))

        return [(rung, scores(rung, repeat)) for rung in LADDERS[self.paper].rungs for repeat in self.repeats]


class Ablate(Command):
    """Train a paper's ablations, and test each against a control."""

    unlisted_flags = ("captioners", "init_from")

    paper: Any = luigi.Parameter("", description=", ".join(LADDERS))
    seeds: Any = RepeatedParameter("", description="each rung for each seed, such as 1,2,3")

    def chosen_captioners(self) -> str:
        if self.paper not in LADDERS:
            raise PipelineError(f"--paper cannot be '{self.paper}'. {suggest(self.paper, LADDERS)}")
        return ",".join(dict.fromkeys(rung.captioner for rung in LADDERS[self.paper].rungs))

    @cached_property
    def repeats(self) -> tuple[RunConfig, ...]:
        return tuple(self.config.sweep(seeds=self.seeds).values())

    def requires(self) -> LadderStage:
        return LadderStage(config=self.config, paper=self.paper, repeats=self.repeats)

    def check(self) -> None:
        if self.captioners or self.init_from:
            raise PipelineError(
                "Ablate trains --paper's captioners from scratch. Leave out --captioners and --init-from."
            )
        check_scoring(self.repeats[0])

    def show(self) -> None:
        with verified([table := self.requires()]):
            print(f"\n{(table.folder / TEXT_FILE).read_text(encoding='utf-8')}\n", flush=True)
        log.info("This table is in %s, as CSV, Markdown and LaTeX too", table.folder)
