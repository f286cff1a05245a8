"""Captions trained a second, and beam search over a split, beside plain code that does the same work.

    python benchmarks/training.py DATASET [--peer CHECKOUT] [--batches 12]

The captions are the data set's, and the features are random: 6 frames of 2,048. Every model is an LSTM of
width 512 that attends to the frames, trained on 100 captions a batch. Ours is MARN's base decoder. The plain
one pads each batch and projects a video for each caption. With --peer, a checkout of
nasib-ullah/video-captioning-models-in-Pytorch takes its place, both with its projection of the features
to 512 and as it is configured, without one.
"""

import argparse
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from runpy import run_path
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from data.readers import read_corpus
from data.vocabulary import PAD, START, build_vocabulary
from models.captioners.batch import WordBatch
from models.captioners.paper_specs import MarnSpec
from models.captioners.search import beam_search
from models.captioners.word_level import WordCaptioner
from pipeline.features.splits import Split
from pipeline.features.store import write_store
from pipeline.trained.metadata import Metadata
from pipeline.trained.networks import new_network
from pipeline.training.batches import CaptionDataset
from pipeline.training.trainer import Trainer

FRAMES, FEATURES, WIDTH, ATTENTION, CAPTIONS, BEAM = 6, 2048, 512, 128, 100, 5
SPEC = MarnSpec(
    motion_backbone="none",
    cell="lstm",
    width=WIDTH,
    embedding=WIDTH,
    attention_width=ATTENTION,
    batch_size=CAPTIONS // 4,
    captions_per_video=4,
    normalise=True,
    zipf_start=True,
)

Step = Callable[[Tensor, Tensor], object]  # trains on features (caption, frame, feature) and words


class PlainDecoder(nn.Module):
    def __init__(self, words: int) -> None:
        super().__init__()
        self.project, self.embedding = nn.Linear(FEATURES, WIDTH), nn.Embedding(words, WIDTH)
        self.key, self.query = nn.Linear(WIDTH, ATTENTION), nn.Linear(WIDTH, ATTENTION)
        self.score, self.lstm = nn.Linear(ATTENTION, 1), nn.LSTMCell(2 * WIDTH, WIDTH)
        self.output = nn.Linear(WIDTH, words)
        self.optimiser = torch.optim.Adam(self.parameters())

    def step(self, features: Tensor, words: Tensor) -> None:
        frames = self.project(features)
        hidden = cell = torch.zeros(len(words), WIDTH)
        previous, loss = torch.full((len(words),), START), torch.zeros(())
        for word in words.T:
            weights = self.score(torch.tanh(self.key(frames) + self.query(hidden)[:, None])).softmax(1)
            read = torch.cat([(weights * frames).sum(1), self.embedding(previous)], 1)
            hidden, cell = self.lstm(read, (hidden, cell))
            loss = loss + functional.cross_entropy(self.output(hidden), word, ignore_index=PAD)
            previous = word
        self.optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters(), 5)
        self.optimiser.step()


def peer_step(checkout: Path, vocabulary_size: int, projects: bool) -> Step:
    sys.modules["matplotlib"] = sys.modules["matplotlib.pyplot"] = MagicMock()  # imported and not used
    config = run_path(str(checkout / "config.py"))["ConfigSALSTM"](opt_encoder=projects)
    config.device, config.embedding_size, config.frame_len = torch.device("cpu"), WIDTH, FRAMES
    config.decoder_input_size, config.dropout = config.feat_size + WIDTH, config.embed_dropout
    vocabulary = SimpleNamespace(num_words=vocabulary_size)
    model = run_path(str(checkout / "models/SA_LSTM/model.py"))["SALSTM"](vocabulary, config, None)
    their_loss = run_path(str(checkout / "utils.py"))["Utils"]().maskNLLLoss
    # Today's torch takes only a boolean mask.
    helper = SimpleNamespace(maskNLLLoss=lambda out, word, mask, on: their_loss(out, word, mask.bool(), on))
    return lambda features, words: model.train_iter(
        helper, features, words.T, words.T != PAD, words.shape[1], True
    )


def for_each_caption(batch: WordBatch) -> tuple[Tensor, Tensor]:
    return batch.videos.inputs["2d"].values[batch.video_index], batch.words


def compare_training(network: WordCaptioner, trainer: Trainer, others: dict[str, Step], count: int) -> None:
    """Batch by batch in turn, so that a drift in speed favours nobody. The first is not counted."""
    dataset, seconds = trainer.dataset, defaultdict(list)
    full_batches = [
        indices
        for indices in dataset.epoch_batches(np.random.default_rng(0), True)
        if len(indices) == SPEC.batch_size and sum(len(chosen) for _, chosen in indices) == CAPTIONS
    ]
    for indices in full_batches[: count + 1]:
        inputs = for_each_caption(network.tokenise(dataset.batch(indices)))
        steps = {"reelcap": partial(trainer.train_step, indices, 0.0)}
        steps |= {name: partial(step, *inputs) for name, step in others.items()}
        for name, step in steps.items():
            started = time.perf_counter()
            step()
            seconds[name].append(time.perf_counter() - started)
    rates = {name: CAPTIONS / np.mean(timings[1:]) for name, timings in seconds.items()}
    for name, rate in rates.items():
        ratio = "" if name == "reelcap" else f"; reelcap is {rates['reelcap'] / rate:.2f}x"
        print(f"{name}: {rate:.0f} captions/s{ratio}")


@torch.no_grad()
def compare_search(network: WordCaptioner, split: Split) -> None:
    seconds, generated = {}, {}
    for size in (network.spec.search_batch, 1):
        started = time.perf_counter()
        found = [
            beam_search(network, network.encode(split.videos(rows)), BEAM, network.spec.max_words)
            for rows in split.in_order(size)
        ]
        seconds[size] = time.perf_counter() - started
        generated[size] = [words[words != PAD].tolist() for sentences in found for words in sentences]
    (batched, ours), (single, theirs) = ((seconds[size], generated[size]) for size in seconds)
    alike = sum(one == other for one, other in zip(ours, theirs, strict=True))
    print(
        f"beam search over {len(split)} items: {batched:.2f} s, and {single:.2f} s one at a time: "
        f"{single / batched:.2f}x; {alike} captions alike"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--peer", type=Path)
    parser.add_argument("--batches", type=int, default=12)
    parser.add_argument("--warm-up", type=int, default=40, help="batches to learn from before searching")
    options = parser.parse_args()
    corpus = read_corpus(options.dataset)
    vocabulary = build_vocabulary((text for item in corpus.split("train") for text in item.captions), 5)
    print(f"{len(vocabulary):,} words, {torch.get_num_threads()} thread(s)")
    others: dict[str, Step] = {"plain": PlainDecoder(len(vocabulary)).step}
    if options.peer:
        forms = {"peer at equal sizes": True, "peer as configured": False}
        others = {
            name: peer_step(options.peer, len(vocabulary), projects) for name, projects in forms.items()
        }

    with tempfile.TemporaryDirectory() as folder:
        values = np.random.default_rng(0).standard_normal((len(corpus.items), FRAMES, FEATURES), np.float32)
        rows = [{"features": features, "mask": np.ones(FRAMES, bool)} for features in values]
        write_store(Path(folder), [item.id for item in corpus.items], rows[0], {}, 64, rows)
        train, test = (
            Split(corpus, name, {"2d": Path(folder)}, (), torch.device("cpu"), 1e10)
            for name in ("train", "test")
        )
    network = new_network(SPEC, Metadata(vocabulary, (), {"2d": FEATURES}))
    assert isinstance(network, WordCaptioner)
    network.train().variant = "base"
    dataset = CaptionDataset(train, replace(SPEC, min_steps=options.warm_up))
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(network, SPEC.phases()[0], dataset, Path(folder))
        compare_training(network, trainer, others, options.batches)
        for indices in dataset.epoch_batches(np.random.default_rng(1), True)[: options.warm_up]:
            trainer.train_step(indices, 0.0)  # until its sentences are as long as real ones
    compare_search(network.eval(), test)


if __name__ == "__main__":
    main()
