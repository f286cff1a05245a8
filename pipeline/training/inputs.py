"""The inputs of one phase of training."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from data.corpus import Corpus
from models.captioners.spec import Phase, Spec
from pipeline.settings.general import General


@dataclass(frozen=True)
class TrainInputs:
    captioner: str
    spec: Spec
    phase: Phase
    settings: General
    corpus: Corpus
    stores: Mapping[str, Path]  # The keys are the names of the network's inputs.
    vocabulary: Path | None = None  # Only a word-level captioner has one.
    triples: Path | None = None
    previous: Path | None = None  # The folder of the phase before this one.
    members: Mapping[str, Path] = field(default_factory=dict)  # The last phases of an ensemble's members.
    pretrained: Mapping[str, Path] = field(default_factory=dict)  # The backbones that the network reads.
    text_tower: Path | None = None  # Only a phase that decodes by grounding has one.
    start: Path | None = None  # A trained model to start from.
    start_member: str = ""  # The member to start from, if that model is an ensemble.
