"""Creating, saving and loading a captioner's network."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from models.captioners.batch import Dims
from models.captioners.interface import Captioner, captioner_class
from models.captioners.spec import ZERO_SHOT, Spec
from models.captioners.vlm_spec import VlmSpec
from pipeline.runtime.devices import move_to_device
from pipeline.trained.metadata import Metadata


@contextmanager
def _seeded(spec: Spec) -> Iterator[None]:
    """Make the initial weights depend on the seed alone, and leave the caller's random state as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(spec.seed)
        yield


def _dims(metadata: Metadata, pretrained: Mapping[str, Path]) -> Dims:
    sizes = (len(metadata.words), len(metadata.categories))
    return Dims(*sizes, metadata.features, metadata.member_words, metadata.vocabulary, dict(pretrained))


def new_network(
    spec: Spec, metadata: Metadata, captions: Sequence[str] = (), pretrained: Mapping[str, Path] | None = None
) -> Captioner:
    spec = spec.with_length_limit(metadata.longest_caption)
    with _seeded(spec):
        return captioner_class(spec).create(spec, _dims(metadata, pretrained or {}), captions)


def save_network(network: Captioner, metadata: Metadata, folder: Path) -> None:
    network.save(folder)
    metadata.save(folder)


def load_network(
    spec: Spec, folder: Path, pretrained: Mapping[str, Path] | None = None
) -> tuple[Captioner, Metadata]:
    """Load the network of a model's or a phase's folder, in eval mode.

    `pretrained` has the folders of the backbones that the network itself reads.
    """
    metadata = Metadata.load(spec, folder)
    spec = spec.with_length_limit(metadata.longest_caption)
    with _seeded(spec):
        return captioner_class(spec).load(spec, _dims(metadata, pretrained or {}), folder).eval(), metadata


def load_for_captioning(
    spec: Spec,
    folder: Path,
    pretrained: Mapping[str, Path],
    device: torch.device,
    precision: str,
    engine: str = "auto",
    variant: str = "",
) -> tuple[Captioner, Metadata]:
    """Load a network that only generates onto the device. On a CPU, `vlm` computes in int8 if asked to."""
    if isinstance(spec, VlmSpec) and device.type == "cpu" and precision == "int8" and engine != "torch":
        from pipeline.trained.onnx_language import open_exported

        metadata = Metadata.load(spec, folder)
        limited, adapter = spec.with_length_limit(metadata.longest_caption), variant != ZERO_SHOT
        if exported := open_exported(limited, _dims(metadata, pretrained), folder if adapter else None):
            return exported.eval(), metadata
    network, metadata = load_network(spec, folder, pretrained)
    move_to_device(network, device, "the captioner").variant = variant
    return network, metadata
