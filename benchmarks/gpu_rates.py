"""The benchmarks of `make gpu-check`. Weights, pixels, features and captions are random.

Each rate is the median of a few rounds, after one that is not counted, and includes the copies to the device.
"""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from data.corpus import Corpus, Item
from data.vocabulary import build_vocabulary
from models.backbones.family import build_network
from models.backbones.registry import find_backbone
from models.backbones.weights import fetch_backbone
from models.captioners.paper_specs import MarnSpec
from models.captioners.spec import Stream
from pipeline.decoding.views import Samples
from pipeline.features.engines import EngineOptions
from pipeline.features.extractor import Extractor
from pipeline.features.recipes import Recipe
from pipeline.features.splits import Split
from pipeline.features.store import write_store
from pipeline.trained.generation import generate_captions
from pipeline.trained.metadata import Metadata
from pipeline.trained.networks import new_network
from pipeline.training.batches import BatchIndices, CaptionDataset
from pipeline.training.trainer import Trainer

CUDA = torch.device("cuda")
ROUNDS, BATCHES = 5, 12  # batches in a round
BACKBONES = ("resnet50", "resnet101", "siglip-base", "r2plus1d-18")
VIDEOS, FRAMES, FEATURES, WORDS = 768, 28, 2048, 10_000
SPEC = MarnSpec(motion_backbone="none", width=512, embedding=512, attention_width=256, batch_size=64)


def rate(work: Callable[[], object], amount: int) -> float:
    seconds = []
    for _ in range(1 + ROUNDS):
        started = time.perf_counter()
        work()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    return amount / statistics.median(seconds[1:])


@torch.no_grad()
def compare_extraction(name: str) -> tuple[str, str]:
    """From decoded bytes to features on the host. The plain network is given normalised floats."""
    with tempfile.TemporaryDirectory() as folder:
        fetch_backbone(name, "random", Path(folder))
        recipe = Recipe(Stream(name, "pooled"), Path(folder), precision="float16")
        extractor, view = Extractor([recipe], CUDA, EngineOptions(pad=True)), recipe.view
    [(engine, _, _)] = extractor.passes
    size = engine.batch_size(view)
    pixels = np.random.default_rng(0).integers(0, 256, (size, *view.shape[1:]), np.uint8)
    plain = build_network(find_backbone(name), random=True).cuda()
    floats = (torch.from_numpy(pixels) / 255).movedim(4, 1).squeeze(2).contiguous()

    def ours() -> None:
        samples = Samples(pixels, np.zeros(pixels.shape[:2]))
        list(extractor.extract((number, {recipe: samples}) for number in range(BATCHES)))

    def theirs(is_half: bool) -> None:
        for _ in range(BATCHES):
            with torch.autocast("cuda", torch.float16, enabled=is_half):
                plain(floats.cuda())["pooled"].cpu()

    our_rate, full, half = (
        rate(way, BATCHES * size) for way in (ours, partial(theirs, False), partial(theirs, True))
    )
    unit = "clips" if view.clip_frames > 1 else "frames"
    found = f"{our_rate:,.0f} {unit}/s; plain PyTorch {half:,.0f} in float16 and {full:,.0f} in float32"
    return f"{name} in float16, batches of {size}", found


def extraction() -> Iterator[tuple[str, str]]:
    return map(compare_extraction, BACKBONES)


def random_dataset() -> tuple[CaptionDataset, Metadata]:
    rng = np.random.default_rng(0)
    words = [f"w{number}" for number in range(WORDS)]

    def caption() -> str:
        return " ".join(words[index] for index in rng.integers(WORDS, size=rng.integers(5, 15)))

    items = [Item(str(n), "", "train", tuple(caption() for _ in range(4))) for n in range(VIDEOS)]
    features = rng.standard_normal((VIDEOS, FRAMES, FEATURES), np.float32)
    rows = [{"features": values, "mask": np.ones(FRAMES, bool)} for values in features]
    with tempfile.TemporaryDirectory() as folder:
        write_store(Path(folder), [item.id for item in items], rows[0], {}, 64, rows)
        corpus = Corpus("table", Path(), tuple(items))
        split = Split(corpus, "train", {"2d": Path(folder)}, (), CUDA, 1e10)
    return CaptionDataset(split, SPEC), Metadata(build_vocabulary(words, 1), (), {"2d": FEATURES})


def train_on(trainer: Trainer, batches: list[BatchIndices]) -> None:
    for indices in batches:
        trainer.train_step(indices, 0.0)


def training() -> Iterator[tuple[str, str]]:
    """MARN's base decoder at the gpu preset's sizes."""
    (dataset, metadata), rates = random_dataset(), []
    batches = dataset.epoch_batches(np.random.default_rng(0), True)[:BATCHES]
    count = sum(len(chosen) for batch in batches for _, chosen in batch)
    for is_mixed in (True, False):
        spec = replace(SPEC, mixed_precision=is_mixed)
        network = new_network(spec, metadata).cuda().train()
        network.variant = "base"
        with tempfile.TemporaryDirectory() as folder:
            trainer = Trainer(network, spec.phases()[0], dataset, Path(folder))
            rates.append(rate(partial(train_on, trainer, batches), count))
    yield (
        f"Training MARN's base decoder, batches of {count // len(batches)}",
        f"{rates[0]:,.0f} captions/s in mixed precision, {rates[1]:,.0f} in float32",
    )

    def search() -> None:
        generate_captions(network, dataset.split.videos(np.arange(SPEC.search_batch)))

    yield f"Its beam search of width {SPEC.beam_size}", f"{rate(search, SPEC.search_batch):,.0f} videos/s"
