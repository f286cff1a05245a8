"""The interface of every captioner: features in, text out. The pipeline knows nothing else of one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Self

from torch import Tensor, nn

from models.captioners.batch import Batch, Caption, Dims, Features, Videos
from models.captioners.spec import WEIGHTS_FILE, Spec
from models.errors import ModelError, stage_command
from models.tensors import Tensors, load_tensors, serialise


@dataclass(frozen=True)
class GenerationOptions:
    """Greedy search by default. With temperatures, one caption is sampled at each of them."""

    beam_size: int = 1
    length_penalty: float = 1.0
    temperatures: Sequence[float] = ()


@dataclass(frozen=True)
class DecoderTrace:
    """What a captioner attended to as it wrote one caption. docs/captioning.md lists the names."""

    words: list[str]
    steps: Tensors  # each (word, ...)
    encoded: Tensors = field(default_factory=dict)  # what is the same for every word, with no batch axis


class Captioner(nn.Module):
    """A subclass implements `forward` and `generate`, and annotates `spec` with its class of settings.

    One with a tokenizer of its own also overrides `create`, `save` and `load`.
    """

    spec: Spec

    def __init__(self, spec: Spec, dims: Dims) -> None:
        super().__init__()
        self.spec = spec
        self.dims = dims
        self.variant = ""  # one of `spec.variants()`, or "" for the whole network
        self.later_parts: Sequence[str] = ()  # the sub-modules that later phases add, which are not saved yet

    @classmethod
    def create(cls, spec: Spec, dims: Dims, captions: Sequence[str]) -> Self:
        """A new captioner. `captions` are those of the training split, to build a tokenizer from."""
        return cls(spec, dims)

    def forward(self, batch: Batch, objective: str) -> Tensor:
        """The loss of a batch. `objective` is that of the training phase, and "loss" unless it names one."""
        raise NotImplementedError

    def generate(self, videos: Videos, options: GenerationOptions) -> list[list[Caption]]:
        """Return for each video a list of its best caption, or of its samples. It runs in eval mode."""
        raise NotImplementedError

    def save(self, folder: Path) -> None:
        """Write all that `load` needs into a folder that exists."""
        weights = self.trained_weights()
        kept = {name: weight for name, weight in weights.items() if not is_part(name, self.later_parts)}
        (folder / WEIGHTS_FILE).write_bytes(serialise(kept))

    @classmethod
    def load(cls, spec: Spec, dims: Dims, folder: Path) -> Self:
        """The inverse of `save`."""
        return cls(spec, dims).load_weights(folder)

    def trace(self, videos: Videos, caption: str) -> DecoderTrace | None:
        """Optional: what it attends to as it writes this caption of one video."""
        return None

    def samples_needed(self, name: str, pixels: Mapping[str, Features]) -> Tensor | None:
        """Optional: a mask of the samples of an input that it will read, given its inputs of raw pixels.

        On new files the backbone then runs on those samples only. None means all of them.
        """
        return None

    def trained_weights(self) -> Tensors:
        """What models and checkpoints hold. Override it to leave out frozen, pretrained weights."""
        return self.state_dict()

    def load_weights(self, folder: Path) -> Self:
        self.set_weights(load_tensors(folder / WEIGHTS_FILE)[0], folder / WEIGHTS_FILE)
        return self

    def set_weights(self, weights: Tensors, file: Path) -> None:
        """Take on the `trained_weights` that were read from a file."""
        # A part that a later phase adds is not in an earlier phase's file, and keeps its initial weights.
        parts = (part for phase in self.spec.phases() for part in phase.adds)
        absent = [part for part in parts if not any(is_part(name, [part]) for name in weights)]
        expected = self.trained_weights()
        initial = {k: v for k, v in self.state_dict().items() if k not in expected or is_part(k, absent)}
        try:
            self.load_state_dict(initial | weights)
        except RuntimeError as error:
            cause = " ".join(str(error).split())[:300]
            raise ModelError(
                f"{file} cannot be loaded ({cause}). Copy it again; or, if the captioner's code has changed "
                f"since, run {stage_command('Train --rerun')}."
            ) from error


def is_part(name: str, parts: Sequence[str]) -> bool:
    """Whether a key of a state dict belongs to one of these sub-modules or buffers."""
    return any(name == part or name.startswith(f"{part}.") for part in parts)


def captioner_class(spec: Spec) -> type[Captioner]:
    named = spec.plugin.value if spec.plugin else None
    return named if named and issubclass(named, Captioner) else resolve_name(spec.network)
