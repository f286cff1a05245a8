"""The report on a run."""

import logging
from pathlib import Path
from typing import Any

from pipeline.outputs import Outcome
from pipeline.report.materials import PAGE_FILE, Materials, Output, Trained
from tasks.base import Command, Stage
from tasks.corpus import CorpusStage
from tasks.results import EndsInScores, Scores

log = logging.getLogger("reelcap")


def output_of(stage: Stage) -> Output:
    return Output(stage.folder, stage.record)


class ReportFiles(CorpusStage):
    shelf = "reports"

    def commands(self) -> list[str]:
        return ["Report"]

    @property
    def scores(self) -> Scores:
        return self.upstream(Scores)

    def inputs(self) -> list[Stage]:
        return [self.scores]

    def made_from(self) -> dict[str, Any]:
        # Media that no feature was taken from still give the page its frames.
        return {**self.facets("media", "ids"), "scores": self.scores.record.stamp}

    def make(self, folder: Path) -> Outcome:
        models = {
            task.captioner: Trained(
                task.model.card,
                {name: output_of(link) for name, link in task.all_links().items()},
                [output_of(store) for store in task.stores().values()],
            )
            for task in self.scores.predictions()
        }
        outputs = [output_of(stage) for stage in self.scores.lineage()]
        corpus, general = self.reading.catalogue.corpus, self.settings.general
        materials = Materials(corpus, self.scores.folder, models, outputs, general)
        return self.execute("score", "pipeline.report.page:write_report", materials, folder)


class EndsInReport(EndsInScores):
    @property
    def report(self) -> ReportFiles:
        return self.upstream(ReportFiles)

    def requires(self) -> list[Stage]:
        return [self.report]


class Report(EndsInReport, Command):
    """Write report.html, and the score table as CSV, Markdown and LaTeX."""

    def show(self) -> None:
        super().show()
        log.info("The report is %s", self.report.folder / PAGE_FILE)
