"""The inputs of the Report stage."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from data.corpus import Corpus
from models.captioners.spec import Spec
from pipeline.settings.general import General
from pipeline.storage.outputs import Record
from pipeline.trained.folder import ModelCard


@dataclass(frozen=True)
class StageOutput:
    """A stage's output folder and its record."""

    folder: Path
    record: Record


@dataclass(frozen=True)
class TrainedCaptioner:
    """A trained captioner, with the outputs of its training phases and the stores that it read."""

    card: ModelCard
    phases: Mapping[str, StageOutput]  # The phases are in the order in which they ran.
    stores: Sequence[StageOutput]  # The stores are in the order of the captioner's inputs.
    predictions: Path | None = None


@dataclass(frozen=True)
class ClipCaptionerOutput:
    """A captioner that has no model folder, such as a server, with its predictions."""

    spec: Spec
    predictions: Path


@dataclass(frozen=True)
class ReportInputs:
    corpus: Corpus
    scores: Path  # This is the Score stage's output folder.
    models: Mapping[str, TrainedCaptioner]
    outputs: Sequence[StageOutput]  # These are the outputs of every stage that Score depends on.
    settings: General
    clip_captioners: Mapping[str, ClipCaptionerOutput] = field(default_factory=dict)
