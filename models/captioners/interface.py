"""The interface of every captioner: features in, text out. The pipeline relies on nothing else."""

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
    """How to decode. The default is greedy search. With temperatures, one caption is sampled at each."""

    beam_size: int = 1
    length_penalty: float = 1.0
    temperatures: Sequence[float] = ()


@dataclass(frozen=True)
class DecoderTrace:
    """What a captioner attended to as it wrote one caption. docs/captioning.md lists the names."""

    words: list[str]
    steps: Tensors  # Each tensor has the shape (word, ...).
    encoded: Tensors = field(default_factory=dict)  # These apply to every word, and have no batch axis.


class Captioner(nn.Module):
    """A subclass implements `forward` and `generate`, and annotates `spec` with its class of settings.

    A subclass with its own tokenizer also overrides `create`, `save` and `load`.
    """

    spec: Spec

    def __init__(self, spec: Spec, dims: Dims) -> None:
        super().__init__()
        self.spec = spec
        self.dims = dims
        self.variant = ""  # This is one of `spec.variants()`, or "" for the whole network.
        self.later_parts: Sequence[str] = ()  # Later phases add these sub-modules, so they are not saved yet.

    @classmethod
    def create(cls, spec: Spec, dims: Dims, captions: Sequence[str]) -> Self:
        """Return a new captioner. `captions` are the training captions, for building a tokenizer."""
        return cls(spec, dims)

    def forward(self, batch: Batch, objective: str) -> Tensor:
        """Return a batch's loss. `objective` is the training phase's, which is "loss" by default."""
        raise NotImplementedError

    def generate(self, videos: Videos, options: GenerationOptions) -> list[list[Caption]]:
        """Return for each video a list with its best caption, or with its samples. This runs in eval mode."""
        raise NotImplementedError

    def alternatives(self, videos: Videos) -> list[list[Caption]] | None:
        """Return several captions of each video, for grounding to choose from. This is optional."""
        return None

    def save(self, folder: Path) -> None:
        """Write everything that `load` needs into an existing folder."""
        weights = self.trained_weights()
        kept = {name: weight for name, weight in weights.items() if not is_part(name, self.later_parts)}
        (folder / WEIGHTS_FILE).write_bytes(serialise(kept))

    @classmethod
    def load(cls, spec: Spec, dims: Dims, folder: Path) -> Self:
        """Load a captioner from the folder that `save` wrote."""
        return cls(spec, dims).load_weights(folder)

    def trace(self, videos: Videos, caption: str) -> DecoderTrace | None:
        """Return what the captioner attends to as it writes this caption of one video. This is optional."""
        return None

    def samples_needed(self, name: str, pixels: Mapping[str, Features]) -> Tensor | None:
        """Return a mask of the samples of input `name` that will be read, given the inputs of raw pixels.

        This is optional. On new files the backbone then runs only on those samples. None means all of them.
        """
        return None

    def trained_weights(self) -> Tensors:
        """Return the weights to save. Override this to leave out frozen, pretrained weights."""
        return self.state_dict()

    def load_weights(self, folder: Path) -> Self:
        self.set_weights(load_tensors(folder / WEIGHTS_FILE)[0], folder / WEIGHTS_FILE)
        return self

    def set_weights(self, weights: Tensors, file: Path) -> None:
        """Load `trained_weights` that were read from `file`, which is named in errors."""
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
    """Return whether a key of a state dict belongs to one of these sub-modules or buffers."""
    return any(name == part or name.startswith(f"{part}.") for part in parts)


def captioner_class(spec: Spec) -> type[Captioner]:
    plugin_class = spec.plugin.value if spec.plugin else None
    return (
        plugin_class if plugin_class and issubclass(plugin_class, Captioner) else resolve_name(spec.network)
    )
