"""The time and memory of `reelcap index` on generated 720p footage, and the time of a search.

    python -m benchmarks.index [--minutes 1,6,60] [--captioned 1] [--shots 100000] [--folder DIR]

The footage repeats a minute of 4-second shots, at 30 frames a second. The first length also pays for the
exports. The searched index repeats the last one's rows, with noise in their embeddings.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.footage import encode, pan, remux
from benchmarks.memory import run_measured
from pipeline.grounding.query_bank import QUERY_BANK
from pipeline.grounding.text_encoder import BANK_FILE
from pipeline.retrieval.published import INDEXES, PAGE_FILE, TABLE_FILE, find_index, publish_index
from pipeline.retrieval.search import open_index
from pipeline.retrieval.vectors import Vectors, VectorWriter
from pipeline.storage.outputs import Draft, Outcome

REELCAP = Path(sys.executable).with_name("reelcap")
SIZE, RATE, SHOT_SECONDS = (720, 1280), 30, 4


def footage(folder: Path, minutes: int) -> Path:
    if not (sample := folder / "minute.mp4").exists():
        shots = (pan(seed, RATE * SHOT_SECONDS, SIZE) for seed in range(60 // SHOT_SECONDS))
        encode(sample, chain.from_iterable(shots), RATE)
    (videos := folder / f"footage-{minutes}").mkdir(exist_ok=True)
    remux(sample, videos / "footage.mp4", repeats=minutes)
    return videos


def index(videos: Path, work: Path, settings: str) -> None:
    measured = run_measured([REELCAP, "index", videos, "--work-dir", work, "--set", settings], videos.parent)
    print(f"{videos.name}, {settings}: {pq.read_metadata(work / TABLE_FILE).num_rows} shots, {measured}")
    print(*(f"  {line}" for line in measured.log.splitlines() if line.endswith(" s)")), sep="\n", flush=True)


def enlarge(work: Path, shots: int) -> None:
    """Publish an index of that many rows in place of the work folder's own."""
    source, record = find_index(work)
    table, draft = pq.read_table(source / TABLE_FILE), Draft(work / INDEXES / "enlarged", False, "")
    rows = np.arange(shots) % len(table)
    pq.write_table(table.take(rows), draft.path / TABLE_FILE)
    small, rng = Vectors.load(source), np.random.default_rng(0)
    frames = int(np.diff(small.offsets).max())
    writer = VectorWriter(
        draft.path, np.full(shots, frames), np.load(work / record.details["text_encoder"] / BANK_FILE)
    )
    for block in np.array_split(rows, 100):
        noise = 0.01 * rng.standard_normal((len(block), frames, small.shots.shape[1]), np.float32)
        writer.add(small.shots[block, None] + noise, np.ones(noise.shape[:2], bool))
    (draft.path / PAGE_FILE).touch()
    publish_index(draft.folder, draft.publish(record.stage, {}, Outcome("", record.details)), work)


def search(work: Path, shots: int) -> None:
    enlarge(work, shots)
    opened, seconds = open_index(work), []
    for query in QUERY_BANK[:41]:
        started = time.perf_counter()
        opened.search(query)
        seconds.append(time.perf_counter() - started)
    command = [REELCAP, "search", "a dog on a beach", "--work-dir", work, "--json"]
    runs = [run_measured(command, work.parent) for _ in range(3)]
    assert len([json.loads(line) for line in runs[0].log.splitlines()]) == 10
    print(
        f"search of {shots:,} shots: {1000 * statistics.median(seconds[1:]):.0f} ms a query (the slowest "
        f"{1000 * max(seconds[1:]):.0f}); the command {statistics.median(run.seconds for run in runs):.1f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", default="1,6,60", help="the lengths to index without captions")
    parser.add_argument("--captioned", type=int, default=1, help="minutes to index with captions")
    parser.add_argument("--shots", type=int, default=100_000, help="rows to search")
    parser.add_argument("--folder", type=Path, help="where the temporary files go")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name).absolute()
        work = folder / "work"
        for minutes in map(int, options.minutes.split(",")):
            index(footage(folder, minutes), work, "index_captions=false")
        search(work, options.shots)
        if options.captioned:
            index(footage(folder, options.captioned), work, "index_captions=true")


if __name__ == "__main__":
    main()
