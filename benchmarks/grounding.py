"""Grounding beside SigLIP's plain cosine, against experts' ratings and against captions with one wrong noun.

    python -m benchmarks.grounding WORK DATASET... [--ratings ExpertAnnotations.txt] [--pairs 300]

The ratings are of Flickr8k's test images (Hodosh, Young and Hockenmaier, 2013), so name that data set first.
"""

import argparse
import random
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.stats import kendalltau

from benchmarks.near_nouns import NEAR_NOUNS
from data.corpus import Corpus
from data.readers import read_corpus
from pipeline.grounding.embeddings import pooled
from tasks.grounding import embedded

Scorers = Mapping[str, Callable[[str, str], float]]  # Each takes a caption and an item's id.


def with_near_noun(caption: str, rng: random.Random) -> str | None:
    words = caption.split()
    if not (places := [place for place, word in enumerate(words) if word.lower() in NEAR_NOUNS]):
        return None
    place = rng.choice(places)
    return " ".join([*words[:place], NEAR_NOUNS[words[place].lower()], *words[place + 1 :]])


def against_near_nouns(corpus: Corpus, scorers: Scorers, count: int) -> None:
    rng = random.Random(1)
    references = ((item.id, caption) for item in corpus.items for caption in item.captions)
    pairs = [(name, true, false) for name, true in references if (false := with_near_noun(true, rng))]
    pairs = rng.sample(pairs, min(count, len(pairs)))
    for label, score in scorers.items():
        wins = np.mean([score(true, name) > score(false, name) for name, true, false in pairs])
        print(f"{corpus.format}, {label}: the true caption wins {wins:.1%} of {len(pairs)} pairs", flush=True)


def against_ratings(corpus: Corpus, scorers: Scorers, path: Path) -> None:
    """As in published work, each rating is one sample, and an image's own captions are left out."""
    items = {Path(item.media).name: item for item in corpus.items}
    pairs, ratings = [], []
    for image, caption_id, *experts in map(str.split, path.read_text().splitlines()):
        source, _, number = caption_id.partition("#")
        if source != image:
            pairs.append((items[source].captions[int(number)], items[image].id))
            ratings += map(int, experts)
    for label, score in scorers.items():
        tau = kendalltau(np.repeat([score(*pair) for pair in pairs], 3), ratings, variant="c").statistic
        print(f"ratings, {label}: tau-c {100 * tau:.1f} over {len(pairs):,} pairs", flush=True)


def measure(dataset: Path, work_dir: Path, pairs: int, ratings: Path | None) -> None:
    corpus = read_corpus(dataset)
    corpus = replace(corpus, items=tuple(corpus.split("test")))
    with embedded(corpus, work_dir) as (store, grounding):
        frames = {item_id: store[item_id] for item_id in store.ids}
        scorers = {
            "plain cosine": lambda caption, name: float(pooled(frames[name]) @ grounding.embed(caption)),
            "grounding": lambda caption, name: grounding.score(caption, frames[name]),
        }
        if ratings:
            against_ratings(corpus, scorers, ratings)
        against_near_nouns(corpus, scorers, pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("datasets", type=Path, nargs="+")
    parser.add_argument("--ratings", type=Path)
    parser.add_argument("--pairs", type=int, default=300)
    options = parser.parse_args()
    for number, dataset in enumerate(options.datasets):
        measure(dataset, options.work_dir, options.pairs, options.ratings if number == 0 else None)


if __name__ == "__main__":
    main()
