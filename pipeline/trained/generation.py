"""The one way from features to text, for validation, prediction, new files and streams."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch

from models.captioners.batch import Caption, Videos
from models.captioners.interface import Captioner, GenerationOptions
from pipeline.features.splits import Split
from pipeline.runtime.devices import AdaptiveBatch
from pipeline.runtime.errors import PipelineError
from pipeline.trained.datastore import Datastore
from pipeline.trained.mbr import TEMPERATURES, Candidates, rank_candidates
from pipeline.trained.reranking import Reranker

T = TypeVar("T")
Result = TypeVar("Result")


def _is_captions(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(entry, Caption) for entry in value)


@torch.no_grad()
def _generate(network: Captioner, videos: Videos, options: GenerationOptions) -> list[list[Caption]]:
    found = network.eval().generate(videos, options)
    if not (isinstance(found, list) and len(found) == len(videos) and all(map(_is_captions, found))):
        raise PipelineError(
            f"{type(network).__name__}.generate must return a list of Caption objects for each of its "
            f"{len(videos)} videos, and it returned {found!r:.200}. Correct it."
        )
    return found


def generate_captions(
    network: Captioner,
    videos: Videos,
    datastore: Datastore | None = None,
    reranker: Reranker | None = None,
    greedy: bool = False,
) -> list[Caption]:
    """Caption each video: by MBR decoding if there is a datastore, and else by beam or greedy search.

    A reranker chooses among MBR's best candidates, or among the network's alternatives if it has any.
    """
    if datastore:
        return choose_candidates(mbr_candidates(network, videos, datastore), videos, datastore, reranker)
    with torch.no_grad():
        if reranker and (alternatives := network.eval().alternatives(videos)):
            return list(map(reranker.choose_answer, alternatives, reranker.frames_of(videos)))
    options = GenerationOptions(1 if greedy else network.spec.beam_size, network.spec.length_penalty)
    return [captions[0] for captions in _generate(network, videos, options)]


def choose_candidates(
    candidates: Iterable[Candidates], videos: Videos, datastore: Datastore, reranker: Reranker | None
) -> list[Caption]:
    """Return the best of each video's candidates."""
    rankings = [video.ranked(datastore.neighbour_weight, datastore.whole_sentences) for video in candidates]
    if reranker:
        return list(map(reranker.choose_sample, rankings, reranker.frames_of(videos)))
    return [ranking[0][0] for ranking in rankings]


def mbr_candidates(network: Captioner, videos: Videos, datastore: Datastore) -> Iterator[Candidates]:
    """Yield each video's searched caption and its samples, with the CIDEr-D that each may expect."""
    spec = network.spec
    options = GenerationOptions(temperatures=torch.linspace(*TEMPERATURES, spec.samples).tolist())
    for searched, samples, neighbours in zip(
        generate_captions(network, videos),
        _generate(network, videos, options),
        datastore.neighbours(videos, spec.neighbours),
        strict=True,
    ):
        ended = [replace(sample, notes=sample.notes or searched.notes) for sample in samples if sample.ended]
        yield rank_candidates([searched, *ended], datastore.cider, neighbours)


def in_batches(
    items: Sequence[T], batch: AdaptiveBatch, process: Callable[[Sequence[T]], list[Result]]
) -> Iterator[Result]:
    """Yield each item's result in order, processing as many at a time as the device's memory allows."""
    while items:
        results = batch.run(lambda size: process(items[:size]))  # noqa: B023
        items = items[len(results) :]
        yield from results


def caption_split(
    network: Captioner,
    split: Split,
    batch: AdaptiveBatch,
    datastore: Datastore | None = None,
    reranker: Reranker | None = None,
    greedy: bool = False,
) -> Iterator[Caption]:
    return in_batches(
        range(len(split)),
        batch,
        lambda indices: generate_captions(
            network, split.videos(np.array(indices)), datastore, reranker, greedy
        ),
    )
