"""What the data decide of a network, and the names of the files that training and prediction write."""

from dataclasses import dataclass, field
from pathlib import Path

from data.vocabulary import Vocabulary
from models.captioners.spec import CaptionLength, Spec
from pipeline.corpus.text import VOCABULARY_FILE
from pipeline.runtime.errors import PipelineError
from pipeline.storage.files import has_fields, read_json, write_json

METADATA_FILE = "shape.json"
DATASTORE_FILE = "library.safetensors"
# These stay in a phase's folder, and are no part of a model.
HISTORY_FILE, TENSORBOARD_FOLDER, MEMORY_STORE = "history.jsonl", "tensorboard", "memory.zarr"


@dataclass(frozen=True)
class Metadata:
    vocabulary: Vocabulary | None  # None for a captioner with a tokenizer of its own
    categories: tuple[str, ...]
    features: dict[str, int]  # The width of each input.
    member_words: dict[str, int] = field(default_factory=dict)  # The sizes of an ensemble's vocabularies.
    longest_caption: CaptionLength = CaptionLength()  # This is measured on the training split.

    @property
    def words(self) -> tuple[str, ...]:
        return self.vocabulary.words if self.vocabulary else ()

    def save(self, folder: Path) -> None:
        if self.vocabulary:
            self.vocabulary.save(folder / VOCABULARY_FILE)
        saved: dict[str, object] = {"categories": self.categories, "features": self.features}
        saved |= {"member_words": self.member_words} if self.member_words else {}
        saved |= {"longest_caption": self.longest_caption} if any(self.longest_caption) else {}
        write_json(folder / METADATA_FILE, saved)

    @classmethod
    def load(cls, spec: Spec, folder: Path) -> "Metadata":
        path = folder / METADATA_FILE
        saved = read_json(path)
        if saved is None or not has_fields(saved, categories=list, features=dict):
            raise PipelineError(f"{path} is missing or damaged. Copy the whole folder again.")
        vocabulary = Vocabulary.load(folder / VOCABULARY_FILE) if spec.is_word_level else None
        members, longest = saved.get("member_words", {}), CaptionLength(*saved.get("longest_caption", ()))
        return cls(vocabulary, tuple(saved["categories"]), saved["features"], members, longest)


def predictions_file(variant: str = "") -> str:
    return f"predictions-{variant}.json" if variant else "predictions.json"


def checkpoint_path(folder: Path, epochs: int, step: int) -> Path:
    """Return a checkpoint's path. The names sort by age, since "_" comes after "."."""
    return folder / (f"epoch-{epochs:05}_{step:09}.safetensors" if step else f"epoch-{epochs:05}.safetensors")


def checkpoints_in(folder: Path) -> list[Path]:
    """Return a phase's checkpoints, newest first."""
    return sorted(folder.glob("epoch-*.safetensors"), reverse=True)
