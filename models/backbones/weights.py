"""Fetches a backbone once, into a folder from which it can be rebuilt offline."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import save_file

from models.backbones.card import CARD_FILE, WEIGHTS_FILE, BackboneCard, weights_digest
from models.backbones.checkpoints import Checkpoint, differences, without_counters
from models.backbones.family import Network, build_network, family_of
from models.backbones.registry import RANDOM_WEIGHTS, BackboneSpec, find_backbone
from models.backbones.sources import public_name, read_checkpoint, read_repository
from models.backbones.vision_language import write_language_half
from models.errors import ModelError
from models.tensors import Tensors


def fetch_backbone(name: str, weights: str, folder: Path) -> BackboneCard:
    """Write the backbone's weights and card into `folder`, which exists.

    `weights` is "" for the default source, a hub name, a URL, a local file or folder, or "random".
    """
    spec = replace(find_backbone(name), folder=folder)
    is_random, checkpoint, language = weights == RANDOM_WEIGHTS or not spec.needs_weights, Checkpoint(), ""
    if spec.has_language:  # The network is built from the configuration that comes with the weights.
        with _explaining_errors(spec, weights or spec.weights):
            if is_random:
                raise ModelError("a language model with random weights can write nothing.")
            checkpoint = read_repository(weights or spec.weights)
            language = write_language_half(family_of(spec), checkpoint, folder)
    network = build_network(spec, random=is_random)
    tensors = without_counters(network.body.state_dict())
    # The network's spec is read, since a family may complete the name of the default weights.
    source = (weights or network.spec.weights) if spec.needs_weights else ""
    if not (is_random or source):
        raise ModelError(f"The weights of {name} do not download by themselves. {_advice(spec)}")
    with _explaining_errors(network.spec, source):
        if not (is_random or spec.has_language):
            checkpoint = read_checkpoint(source)
        preprocessing = network.preprocessing(checkpoint)
        tensors = tensors if is_random else _fitted(checkpoint, network, tensors)

    origin = public_name(source)
    if checkpoint.card:  # A copy keeps the original source, so random weights stay marked as random.
        origin = checkpoint.card.weights
        if checkpoint.card.name == name:
            preprocessing = checkpoint.card.preprocessing
    try:
        save_file(tensors, folder / WEIGHTS_FILE)
    except SafetensorError as error:  # safetensors raises this in place of OSError.
        raise ModelError(
            f"Cannot write the weights of {name} into {folder} ({error}). Check that the folder can be "
            "written and that its disk has space, then run again."
        ) from error
    code = spec.plugin.source if spec.plugin else ""
    card = BackboneCard(
        name, origin, weights_digest(folder), preprocessing, checkpoint.revision, code, language
    )
    card.save(folder)
    for file in folder.rglob("*.safetensors"):  # safetensors makes its files unreadable to other users.
        shutil.copymode(folder / CARD_FILE, file)
    return card


def _advice(spec: BackboneSpec) -> str:
    if spec.has_language:
        return f"Set vlm.model to the hub name or the folder of a model such as {spec.weights}."
    return f"{spec.where} Supply them with --set weights.{spec.name}=PATH_OR_URL."


@contextmanager
def _explaining_errors(spec: BackboneSpec, source: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        cause = f"Cannot load {spec.name} from {public_name(source)}: {error}"
        raise ModelError(f"{cause} {_advice(spec)}") from error


def _fitted(checkpoint: Checkpoint, network: Network, expected: Tensors) -> Tensors:
    """Return the checkpoint in the network's own names and types, so that equal weights give equal bytes."""
    translated = network.translate(without_counters(checkpoint.tensors))
    found = {
        key: tensor
        for key, tensor in translated.items()
        if key in expected or not key.startswith(network.unused_keys)
    }
    if faults := differences(found, expected):
        raise ModelError(f"its keys do not fit the network: {faults}.")
    # Copying also separates tensors that share memory, which safetensors refuses.
    return {key: tensor.copy_(found[key].detach()) for key, tensor in expected.items()}
