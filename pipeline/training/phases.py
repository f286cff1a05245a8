"""The kinds of training phase. Each starts from the phase before it, and saves a network of its own."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
import zarr

from models.captioners.layers import FeatureInput
from pipeline import upgrades
from pipeline.features.splits import BLOCK, Split
from pipeline.labels.triples import read_triples
from pipeline.runtime.devices import AdaptiveBatch, choose_device, move_to_device
from pipeline.runtime.errors import PipelineError
from pipeline.runtime.processes import reuse_freed_memory
from pipeline.runtime.progress import progress
from pipeline.storage.files import remove_folder
from pipeline.storage.locks import locked
from pipeline.storage.outputs import Outcome
from pipeline.trained.datastore import build_datastore
from pipeline.trained.generation import choose_candidates, in_batches, mbr_candidates
from pipeline.trained.mbr import DEFAULT_WEIGHT, Candidates, fit_neighbour_weight
from pipeline.trained.metadata import MEMORY_STORE
from pipeline.trained.networks import save_network
from pipeline.trained.reranking import load_reranker
from pipeline.training.batches import CaptionDataset
from pipeline.training.checkpoints import remove_checkpoints
from pipeline.training.initialisation import initial_network
from pipeline.training.inputs import TrainInputs
from pipeline.training.trainer import Trainer
from pipeline.training.validation import Validation

MBR_VALIDATION_ITEMS = 250  # The neighbours' weight is fitted on at most this many items.


class PhaseRun:
    """A phase's network and its data, which are read when they are first needed."""

    def __init__(self, inputs: TrainInputs, folder: Path) -> None:
        self.inputs, self.spec, self.phase, self.folder = inputs, inputs.spec, inputs.phase, folder
        self.title = f"Train {inputs.captioner}-{inputs.phase.name}"
        self.device = choose_device(inputs.settings.device)
        self.cache_bytes = 0 if inputs.members else inputs.settings.cache_gb * 1e9
        self.triples = read_triples(inputs.triples) if inputs.triples else {}
        self.network, self.metadata = initial_network(inputs, self.triples)
        if self.spec.standardise and not (inputs.previous or inputs.members or inputs.start):
            self.standardise()
        move_to_device(self.network, self.device, inputs.captioner).variant = self.phase.variant

    def standardise(self) -> None:
        """Give each FeatureInput the training split's moments of the input that it is named after."""
        for path, module in self.network.named_modules():
            if isinstance(module, FeatureInput):
                if (name := path.rpartition(".")[2]) not in self.inputs.stores:
                    raise PipelineError(
                        f"{self.title}: the FeatureInput '{path}' is named after no input. Name it one of "
                        f"{', '.join(self.inputs.stores)}."
                    )
                module.fit(*self.dataset.split.moments(name))

    def split(self, name: str) -> Split:
        corpus, stores = self.inputs.corpus, self.inputs.stores
        split = Split(corpus, name, stores, self.metadata.categories, self.device, self.cache_bytes)
        self.cache_bytes -= split.cached_bytes
        return split

    @cached_property
    def dataset(self) -> CaptionDataset:
        return CaptionDataset(self.split("train"), self.spec, self.triples)

    @cached_property
    def validation(self) -> Validation:
        return Validation(self.split("val"))

    @cached_property
    def is_validated(self) -> bool:
        """Whether there is anything to validate on, for a captioner that can do without."""
        splits, items = self.spec.needed_splits(), self.inputs.corpus.split("val")
        return "val" in splits or ("train" in splits and any(item.captions for item in items))


def fit(run: PhaseRun) -> Outcome:
    reuse_freed_memory()
    interval = 60 * run.inputs.settings.checkpoint_minutes
    trainer = Trainer(run.network, run.phase, run.dataset, run.folder, run.title, interval)
    result = trainer.fit(run.validation if run.is_validated else None)
    if not run.is_validated:
        return Outcome(f"trained on {sum(map(len, run.dataset.tokens)):,} captions", result)
    summary = f"validation CIDEr {result['val_cider']:.1f} at epoch {result['epoch']} of {result['epochs']}"
    return Outcome(summary, result)


def build_memory(run: PhaseRun) -> Outcome:
    """Fill the network's word memory, and write a copy of it as a Zarr store for people to read."""
    network: Any = run.network.eval()
    AdaptiveBatch(run.spec.batch_size, "videos for the memory").run(
        lambda size: network.build_memory(
            network.tokenise(run.dataset.batch(indices)) for indices in run.dataset.whole_videos(size)
        )
    )
    remove_folder(run.folder / MEMORY_STORE)
    words = run.metadata.words
    described = {"format_version": upgrades.STORE.version, "categories": list(run.metadata.categories)}
    store = zarr.create_group(run.folder / MEMORY_STORE, attributes=described)
    store.create_array("words", shape=(len(words),), dtype=str, dimension_names=("word",))[:] = list(words)
    for part, values in network.memory.named_buffers():
        if values.numel():
            axes = ("word", f"{part}_feature")
            store.create_array(part, data=values.cpu().numpy(), fill_value=torch.nan, dimension_names=axes)
    return Outcome(f"{len(words):,} words from {len(run.dataset.split):,} videos")


def tune(run: PhaseRun) -> Outcome:
    """Set a buffer of the network to the option that does best on the validation split."""
    name, criterion, scores = run.phase.objective, run.phase.criterion, {}
    for option in run.phase.options:
        run.network.get_buffer(name).fill_(option)
        scores[option] = (
            -run.validation.loss(run.network, criterion) if criterion else run.validation(run.network)
        )
    best = max(scores, key=lambda option: scores[option])
    run.network.get_buffer(name).fill_(best)
    cider = run.validation(run.network) if criterion else scores[best]
    tried = {"log_likelihoods" if criterion else "options": {str(k): v for k, v in scores.items()}}
    return Outcome(
        f"{name} = {best:g}, validation CIDEr {cider:.1f}", {"chosen": best, "val_cider": cider, **tried}
    )


def validate(run: PhaseRun) -> Outcome:
    if not run.is_validated:
        return Outcome("nothing to train", {"val_cider": None})
    cider = run.validation(run.network)
    return Outcome(f"validation CIDEr {cider:.1f}", {"val_cider": cider})


def prepare_mbr(run: PhaseRun) -> Outcome:
    """Build the datastore, and fit the weight of its neighbours on the validation split."""
    datastore = build_datastore(run.split("train"), run.spec)
    if not run.is_validated:
        replace(datastore, neighbour_weight=DEFAULT_WEIGHT if run.spec.neighbours else 0.0).save(run.folder)
        return Outcome(f"{len(datastore.captions):,} items in the datastore", {"val_cider": None})
    validation = run.validation
    items = np.arange(0, len(validation.split), math.ceil(len(validation.split) / MBR_VALIDATION_ITEMS))

    def rank(indices: Sequence[int]) -> list[Candidates]:
        return list(mbr_candidates(run.network, validation.split.videos(np.array(indices)), datastore))

    candidates: list[Candidates] = []
    for part in progress(np.array_split(items, math.ceil(len(items) / BLOCK)), run.title, "batch"):
        candidates += in_batches(part.tolist(), validation.batch, rank)
    scores = [
        validation.cider.score([item] * len(video.tokens), video.tokens)
        for item, video in zip(items.tolist(), candidates, strict=True)
    ]
    weight = fit_neighbour_weight(candidates, scores) if run.spec.neighbours else 0.0
    datastore = replace(datastore, neighbour_weight=weight)
    datastore.save(run.folder)
    reranker, chosen = load_reranker(run.spec, run.inputs.text_tower), []
    for item, video, true in zip(items, candidates, scores, strict=True):
        [caption] = choose_candidates([video], validation.split.videos(np.array([item])), datastore, reranker)
        chosen.append(true[video.captions.index(caption)])
    cider, size = 100 * fmean(chosen), len(datastore.captions)
    summary = f"{size:,} items in the datastore, with a weight of {weight:.2f}; validation CIDEr {cider:.1f}"
    return Outcome(summary, {"share": weight, "val_cider": cider})


KINDS: dict[str, Callable[[PhaseRun], Outcome]] = {
    "fit": fit,
    "memory": build_memory,
    "tune": tune,
    "validate": validate,
    "join": validate,
    "datastore": prepare_mbr,
}


def run_phase(inputs: TrainInputs, folder: Path) -> Outcome:
    with locked(folder):  # A worker that was given up for lost may not have stopped yet.
        run = PhaseRun(inputs, folder)
        outcome = KINDS[inputs.phase.kind](run)
        save_network(run.network, run.metadata, folder)
        remove_checkpoints(folder)
    return outcome
