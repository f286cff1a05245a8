"""The recall of `reelcap search`, beside SigLIP's text tower on the mean of six frames' unit vectors.

    python benchmarks/search.py DATASET WORK [--split test] [--clips 0]

The split's clips are indexed at the defaults, without the captions, which no search reads. Each is sought by
its first five references, and is found if a shot of its file is. The interval is a bootstrap over clips.
"""

import argparse
import random
from pathlib import Path

import luigi
import numpy as np
import torch

from data.readers import read_corpus
from models.backbones.registry import find_backbone
from models.backbones.siglip_text import SiglipText
from models.backbones.sources import read_repository
from pipeline.features.store import open_store
from pipeline.retrieval.search import open_index
from pipeline.retrieval.vectors import pooled
from pipeline.settings.index import BACKBONE
from tasks import ExtractFeatures, IndexVideos

QUERIES, RESAMPLES = 5, 10_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--clips", type=int, default=0, help="a random sample of so many")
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
    six = ExtractFeatures(backbone=BACKBONE, frames="6", **flags)
    assert luigi.build([IndexVideos(set="index_captions=false", **flags), six], log_level="WARNING")

    index, store = open_index(options.work), open_store(six.requires()[0].folder)
    names = [Path(item.media).name for item in items]
    means = np.stack([pooled(store[Path(name).stem]) for name in names])
    tower = SiglipText(read_repository(find_backbone(BACKBONE).weights).tensors).eval().requires_grad_(False)
    ranks = np.empty((2, len(items), QUERIES))  # the baseline's and ours, from 0
    for number, item in enumerate(items):
        queries = item.captions[:QUERIES]
        tokens = [own.ids for own in index.text_encoder.tokenizer.encode_batch(queries)]
        scores = tower(torch.tensor(tokens)).numpy() @ means.T
        ranks[0, number] = (scores > scores[:, [number]]).sum(1)
        for place, query in enumerate(queries):
            files = dict.fromkeys(hit.file for hit in index.search(query, top=100))
            ranks[1, number, place] = [*files, names[number]].index(names[number])

    resamples = np.random.default_rng(0).integers(len(items), size=(RESAMPLES, len(items)))
    for top in (1, 5):
        theirs, ours = 100 * (ranks < top).mean(2)
        low, high = np.quantile((ours - theirs)[resamples].mean(1), [0.025, 0.975])
        gain = f"{(ours - theirs).mean():+.1f} ({low:+.1f} to {high:+.1f})"
        print(f"R@{top}: the baseline {theirs.mean():.1f}, reelcap {ours.mean():.1f}: {gain}")


if __name__ == "__main__":
    main()
