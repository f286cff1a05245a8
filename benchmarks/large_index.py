"""The time and memory of searching a very large index.

    python -m benchmarks.large_index INDEXED WORK [--shots 1000000]

INDEXED is a work folder with a real index, whose text tower is used. Its embeddings are repeated with noise.
Each shot gets a made-up caption, ten spoken words and sometimes a title, with words by Zipf's law.
"""

import argparse
import json
import os
import shutil
import statistics
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.memory import run_measured
from pipeline.grounding.query_bank import QUERY_BANK
from pipeline.retrieval.opened import OpenedIndex
from pipeline.retrieval.search import open_index
from pipeline.retrieval.terms import STOP_WORDS

SHOTS_PER_FILE, VOCABULARY = 50, 50_000
QUERIES = (*QUERY_BANK[::5], "a man is in the room with a woman", '"a man is"', "of the", "card 17")


def write_index(indexed: Path, work: Path, shots: int) -> None:
    from benchmarks.layers import MadeUpFile, MadeUpShot, publish_made_up  # The search does without these.

    source, details = next(iter(OpenedIndex(indexed).picture_layers().values()))
    shutil.copytree(indexed / details["text_encoder"], work / details["text_encoder"], copy_function=os.link)
    rng = np.random.default_rng(0)
    made_up = ("".join(rng.choice(list("aeioubdklmnrst"), 7)) for _ in range(VOCABULARY))
    words = np.array([*sorted(STOP_WORDS), *dict.fromkeys(" ".join(QUERY_BANK).split()), *made_up], object)

    def sentences(length: int) -> list[str]:
        ranks = (len(words) ** rng.random((SHOTS_PER_FILE, length))).astype(int) - 1
        return [" ".join(sentence) for sentence in words[ranks]]

    files = {}
    for number in range(shots // SHOTS_PER_FILE):
        texts = zip(rng.choice(QUERY_BANK, SHOTS_PER_FILE), sentences(6), sentences(3), strict=True)
        file_shots = [
            MadeUpShot(4 * n, 4 * n + 4, f"{scene} {more}", "" if n % 5 else title, rng.normal(5, 2))
            for n, (scene, more, title) in enumerate(texts)
        ]
        speech = [(4 * n, 4 * n + 4, said) for n, said in enumerate(sentences(10))]
        files[f"card {number // 100}/C{number:05}.mp4"] = MadeUpFile(rng.bytes(16).hex(), file_shots, speech)
    started = time.perf_counter()
    publish_made_up(work, work / "footage", files, details, np.load(source / "shots.npy"))
    print(f"Writing the layers and joining them took {time.perf_counter() - started:.0f} s")


def time_queries(work: Path) -> None:
    started, index = time.perf_counter(), open_index(work)
    index.search("the first query loads the rest")
    seconds = {"loading": time.perf_counter() - started}
    for query in QUERIES:
        started = time.perf_counter()
        assert len(index.search(query)) == 10
        seconds[query] = time.perf_counter() - started
    print(json.dumps(seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("indexed", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--shots", type=int, default=1_000_000)
    parser.add_argument("--only-search", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only_search:
        time_queries(options.work)
        return
    if not options.work.exists():
        write_index(options.indexed, options.work.absolute(), options.shots)
    command = [sys.executable, "-m", "benchmarks.large_index", "", options.work.absolute(), "--only-search"]
    measured = run_measured(["env", f"PYTHONPATH={Path(__file__).parents[1]}", *command], options.work)
    seconds = json.loads(measured.log)
    loading, slowest = seconds.pop("loading"), max(seconds, key=seconds.get)
    print(
        f"Loading took {loading:.1f} s. A query took {statistics.median(seconds.values()):.2f} s, and "
        f"the slowest {seconds[slowest]:.2f} s ({slowest}). Memory: {measured.memory / 1e9:.2f} GB."
    )


if __name__ == "__main__":
    main()
