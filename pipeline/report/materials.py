"""What a report is made from, and the files that it consists of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from data.corpus import Corpus
from pipeline.model_folder import ModelCard
from pipeline.outputs import Record
from pipeline.settings.general import General

PAGE_FILE = "report.html"
CSV_FILE, MARKDOWN_FILE, LATEX_FILE = "results.csv", "results.md", "results.tex"
REPORT_FILES = (PAGE_FILE, CSV_FILE, MARKDOWN_FILE, LATEX_FILE)


@dataclass(frozen=True)
class Output:
    """What one stage made."""

    folder: Path
    record: Record


@dataclass(frozen=True)
class Trained:
    card: ModelCard
    links: Mapping[str, Output]  # by name, in the order that they ran
    stores: Sequence[Output]


@dataclass(frozen=True)
class Materials:
    corpus: Corpus
    scores: Path  # the Score stage's folder
    models: Mapping[str, Trained]
    outputs: Sequence[Output]  # of every stage that the scores come from
    settings: General
