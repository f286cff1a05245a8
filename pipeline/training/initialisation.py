"""The network that a phase starts with: new, from the phase before, from a trained model, or an ensemble."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch

from data.tokens import tokenize
from data.vocabulary import Vocabulary
from models.captioners.interface import Captioner, is_part
from models.captioners.spec import WEIGHTS_FILE, CaptionLength
from models.tensors import load_tensors
from pipeline.features.store import Store
from pipeline.labels.triple import Triple
from pipeline.runtime.errors import PipelineError
from pipeline.trained.metadata import Metadata
from pipeline.trained.networks import load_network, new_network
from pipeline.training.inputs import TrainInputs

POSITION_TABLE = "position.weight"  # It has a row for each word that a caption may have.

Triples = Mapping[str, Sequence[Triple]]  # Each item has a triple for each of its captions.


def initial_network(inputs: TrainInputs, triples: Triples) -> tuple[Captioner, Metadata]:
    spec, phase = inputs.spec, inputs.phase
    if inputs.members:
        return _join_members(inputs)
    captions = [caption for item in inputs.corpus.split("train") for caption in item.captions]
    if saved := inputs.previous or (None if spec.is_word_level else inputs.start):
        network, metadata = load_network(spec, saved, inputs.pretrained)
        if not inputs.previous and phase.kind == "fit":  # The new captions may need more tokens.
            size = max(metadata.longest_caption.utf8_bytes, _longest(captions).utf8_bytes)
            metadata = replace(metadata, longest_caption=metadata.longest_caption._replace(utf8_bytes=size))
            network.spec = spec.with_length_limit(metadata.longest_caption)
    else:
        metadata = replace(_measure(inputs, triples), longest_caption=_longest(captions))
        network = new_network(spec, metadata, captions, inputs.pretrained)

    phases = spec.phases()
    network.later_parts = [part for later in phases[phases.index(phase) + 1 :] for part in later.adds]
    if spec.is_word_level and phase.kind == "fit":
        first_parts = {name.partition(".")[0] for name in network.state_dict()} - set(network.later_parts)
        _warm_start(network, inputs, phase.adds if inputs.previous else sorted(first_parts))
    return network, metadata


def _longest(captions: Sequence[str]) -> CaptionLength:
    words = max((len(tokenize(caption)) for caption in captions), default=0)
    return CaptionLength(words, max((len(text.encode(errors="replace")) for text in captions), default=0))


def _measure(inputs: TrainInputs, triples: Triples) -> Metadata:
    items = inputs.corpus.split("train")
    categories = tuple(sorted({item.category for item in items if item.category}))
    widths = {name: Store(folder).features.shape[-1] for name, folder in inputs.stores.items()}
    if not inputs.vocabulary:
        return Metadata(None, categories, widths)

    vocabulary = Vocabulary.load(inputs.vocabulary)
    # Triples share the captions' words, but "talk" may be missing where "talking" is not.
    lemmas = Counter(word for item in items for triple in triples.get(item.id, ()) for word in triple if word)
    frequent = sorted(word for word, count in lemmas.items() if count >= vocabulary.min_count)
    words = (*vocabulary.words, *frequent)
    if inputs.start:  # The starting model's words keep their indices, and its categories stay.
        trained = Metadata.load(inputs.spec, inputs.start)
        words, categories = (*trained.words, *words), trained.categories
    return Metadata(replace(vocabulary, words=tuple(dict.fromkeys(words))), categories, widths)


@torch.no_grad()
def _warm_start(network: Captioner, inputs: TrainInputs, parts: Sequence[str]) -> None:
    """Copy any --init-from model's weights into these parts. The rows of new words stay as they are."""
    if not (model := inputs.start):
        return
    trained, old_words = load_tensors(model / WEIGHTS_FILE)[0], len(Metadata.load(inputs.spec, model).words)
    for name, tensor in network.trained_weights().items():
        if is_part(name, parts):
            source = trained.get(f"members.{inputs.start_member}.{name}" if inputs.start_member else name)
            target = tensor
            if source is not None and tensor.shape != source.shape and len(tensor) == network.dims.words:
                source, target = source[:old_words], tensor[:old_words]
            if source is not None and name == POSITION_TABLE:
                source, target = source[: len(tensor)], tensor[: len(source)]
            if source is None or target.shape != source.shape:
                found = "absent" if source is None else tuple(source.shape)
                raise PipelineError(
                    f"The model in {model} does not fit these settings: its '{name}' is {found}, and "
                    f"{tuple(tensor.shape)} is needed. With --init-from, leave the network's sizes, parts "
                    "and backbones as the model has them."
                )
            target.copy_(source)


def _join_members(inputs: TrainInputs) -> tuple[Captioner, Metadata]:
    """Make one network of an ensemble's trained members."""
    spec, members = inputs.spec, inputs.spec.members()
    theirs = {name: Metadata.load(members[name].spec, folder) for name, folder in inputs.members.items()}
    widths = {
        member.spec.inputs()[input_name]: width
        for name, member in members.items()
        for input_name, width in theirs[name].features.items()
    }
    metadata = replace(
        min(theirs.values(), key=lambda saved: len(saved.words)),
        features={name: widths[stream] for name, stream in spec.inputs().items()},
        member_words={name: len(saved.words) for name, saved in theirs.items()},
    )
    network = new_network(spec, metadata)
    for name, folder in inputs.members.items():
        network.get_submodule(f"members.{name}").load_weights(folder)  # type: ignore[operator]
    return network, metadata
