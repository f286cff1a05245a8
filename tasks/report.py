"""The Luigi tasks of the Report stage."""

import logging
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import luigi

from pipeline.evaluation.results import PAGE_FILE
from pipeline.evaluation.score_table import TABLE_FILES, build_mean_table, write_table
from pipeline.report.inputs import ReportInputs, StageOutput, TrainedCaptioner
from pipeline.storage.outputs import Outcome
from tasks.base import Command, Stage
from tasks.corpus import CorpusStage
from tasks.results import EndsInScores, ScoreFiles

log = logging.getLogger("reelcap")


def output_of(stage: Stage) -> StageOutput:
    return StageOutput(stage.folder, stage.record)


class ReportFiles(CorpusStage):
    subdirectory = "reports"

    def commands(self) -> list[str]:
        return ["Report"]

    @property
    def scores(self) -> ScoreFiles:
        return self.upstream(ScoreFiles)

    def inputs(self) -> list[Stage]:
        return [self.scores]

    def made_from(self) -> dict[str, Any]:
        # The page shows frames even of media from which no features were extracted.
        return {**self.partial_hashes("media", "ids"), "scores": self.scores.record.output_hash}

    def make(self, folder: Path) -> Outcome:
        models = {
            task.captioner: TrainedCaptioner(
                task.model.card,
                {name: output_of(phase) for name, phase in task.all_phases().items()},
                [output_of(store) for store in task.stores().values()],
                task.folder,
            )
            for task in self.scores.predictions()
        }
        outputs = [output_of(stage) for stage in self.scores.lineage()]
        corpus, general = self.reading.catalogue.corpus, self.settings.general
        inputs = ReportInputs(corpus, self.scores.folder, models, outputs, general)
        from pipeline.report.page import write_report

        return self.execute("score", partial(write_report, inputs, folder))


class MeanTables(Stage):
    """The score table of runs that differ in their seed or fold, with means and standard deviations."""

    subdirectory = "reports"
    other_change = "it is of other runs"

    runs: Any = luigi.TupleParameter()  # each one's group, settings and fold

    def label(self) -> str:
        return "means"

    def commands(self) -> list[str]:
        return ["Report"]

    def inputs(self) -> list[Stage]:
        return [self.upstream(ScoreFiles, set=settings, fold=fold) for _, settings, fold in self.runs]

    def made_from(self) -> dict[str, Any]:
        hashes = [task.record.output_hash for task in self.sources]
        return {"groups": [group for group, *_ in self.runs], "scores": hashes}

    def make(self, folder: Path) -> Outcome:
        groups = defaultdict(list)
        for (group, *_), task in zip(self.runs, self.sources, strict=True):
            groups[group].append(task.folder)
        table = build_mean_table(groups)
        for name in TABLE_FILES:
            write_table(table, folder / name)
        return Outcome(f"of {len(self.runs)} runs")


class EndsInReport(EndsInScores):
    @property
    def report(self) -> ReportFiles:
        return self.upstream(ReportFiles)

    def requires(self) -> list[Stage]:
        return [self.report]


class Report(EndsInReport, Command):
    """Write report.html, and the table as CSV, Markdown and LaTeX."""

    def show(self) -> None:
        super().show()
        log.info("The report is %s", self.report.folder / PAGE_FILE)
