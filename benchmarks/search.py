"""The recall of `reelcap search`, beside a baseline or beside the same search in float32.

    python benchmarks/search.py DATASET WORK [--split test] [--clips 0] [--against baseline]

The split's clips are indexed at the defaults, without the captions, which no search reads. Each is sought by
its first five references, and is found if a shot of its file is. The baseline is SigLIP's text tower on the
mean of six frames' unit vectors, in float32. The interval is a bootstrap over clips.
"""

import argparse
import random
from collections.abc import Sequence
from pathlib import Path

import luigi
import numpy as np
import torch

from data.corpus import Item
from data.readers import read_corpus
from models.backbones.registry import find_backbone
from models.backbones.siglip_text import SiglipText
from models.backbones.sources import read_repository
from models.captioners.spec import EMBEDDING_BACKBONE
from pipeline.features.store import open_store
from pipeline.grounding.embeddings import pooled
from pipeline.retrieval.search import Index, open_index
from tasks import ExtractFeatures, IndexVideos

QUERIES, RESAMPLES = 5, 10_000


def indexed(flags: dict[str, Path], settings: str = "") -> Index:
    assert luigi.build([IndexVideos(set=f"index_captions=false,{settings}", **flags)], log_level="WARNING")
    return open_index(flags["work_dir"])


def ranks_in(index: Index, items: Sequence[Item]) -> np.ndarray:
    """(clip, query), from 0."""

    def rank(item: Item, query: str) -> int:
        files = dict.fromkeys(hit.file for hit in index.search(query, top=100))
        return [*files, Path(item.media).name].index(Path(item.media).name)

    return np.array([[rank(item, query) for query in item.captions[:QUERIES]] for item in items])


def baseline_ranks(flags: dict[str, Path], index: Index, items: Sequence[Item]) -> np.ndarray:
    six = ExtractFeatures(backbone=EMBEDDING_BACKBONE, frames="6", **flags)
    assert luigi.build([six], log_level="WARNING")
    store = open_store(six.requires()[0].folder)
    means = np.stack([pooled(store[Path(item.media).stem]) for item in items])
    tower = (
        SiglipText(read_repository(find_backbone(EMBEDDING_BACKBONE).weights).tensors)
        .eval()
        .requires_grad_(False)
    )
    ranks = []
    for number, item in enumerate(items):
        tokens = [
            encoding.ids for encoding in index.text_encoder.tokenizer.encode_batch(item.captions[:QUERIES])
        ]
        scores = tower(torch.tensor(tokens)).numpy() @ means.T
        ranks.append((scores > scores[:, [number]]).sum(1))
    return np.array(ranks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--clips", type=int, default=0, help="a random sample of so many")
    parser.add_argument("--against", default="baseline", choices=("baseline", "float32"))
    options = parser.parse_args()
    corpus = read_corpus(options.dataset)
    items = corpus.split(options.split)
    random.Random(0).shuffle(items)
    items = items[: options.clips or None]
    (folder := options.work / f"{options.split}-{len(items)}").mkdir(parents=True, exist_ok=True)
    for path in map(corpus.media_path, items):
        if not (folder / path.name).exists():
            (folder / path.name).symlink_to(path)
    flags = {"dataset": folder, "work_dir": options.work}
    ranks = ranks_in(index := indexed(flags), items)
    if options.against == "baseline":
        others = baseline_ranks(flags, index, items)
    else:
        others = ranks_in(indexed(flags, "precision=float32"), items)

    resamples = np.random.default_rng(0).integers(len(items), size=(RESAMPLES, len(items)))
    for top in (1, 5):
        theirs, ours = (100 * (found_ranks < top).mean(1) for found_ranks in (others, ranks))
        low, high = np.quantile((ours - theirs)[resamples].mean(1), [0.025, 0.975])
        gain = f"{(ours - theirs).mean():+.1f} ({low:+.1f} to {high:+.1f})"
        print(f"R@{top}: {options.against} {theirs.mean():.1f}, reelcap {ours.mean():.1f}: {gain}")


if __name__ == "__main__":
    main()
