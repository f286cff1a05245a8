"""The time and memory of `reelcap index`, stage by stage, on generated 720p footage.

    python -m benchmarks.index [--minutes 1,6] [--speech FOLDER] [--set K=V] [--folder DIR]

The footage is shots of 4 seconds at 30 frames a second, of which every fourth has a title. With `--speech`,
the sound files of that folder are spoken throughout. The first length also pays for the exports.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from PIL import Image, ImageDraw

from benchmarks.footage import encode, pan
from benchmarks.memory import run_measured
from pipeline.decoding.sound import track_wave
from pipeline.decoding.soundtrack import read_soundtrack
from pipeline.decoding.views import SAMPLE_RATE
from pipeline.retrieval.folders import TABLE_FILE

REELCAP = Path(sys.executable).with_name("reelcap")
SIZE, RATE, SHOT_SECONDS = (720, 1280), 30, 4


def shot(seed: int) -> Iterator[np.ndarray]:
    title = Image.new("RGB", (600, 80), "navy")
    ImageDraw.Draw(title).text((20, 15), f"Scene number {seed}", font_size=44)
    for frame in pan(seed, RATE * SHOT_SECONDS, SIZE):
        if seed % 4 == 0:
            frame = frame.copy()
            frame[580:660, 60:660] = title
        yield frame


def write_footage(folder: Path, minutes: int, speech: Path | None) -> Path:
    wave = None
    if speech:
        waves = [
            track_wave(path, 0, 0, read_soundtrack(path).seconds) for path in sorted(speech.glob("*.flac"))
        ]
        wave = np.resize(np.concatenate(waves), 60 * minutes * SAMPLE_RATE)
    (videos := folder / f"footage-{minutes}").mkdir()
    seeds = range(1000 * minutes, 1000 * minutes + 60 * minutes // SHOT_SECONDS)
    encode(videos / "footage.mp4", chain.from_iterable(map(shot, seeds)), RATE, wave)
    return videos


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", default="1,6")
    parser.add_argument("--speech", type=Path)
    parser.add_argument("--set", default="")
    parser.add_argument("--folder", type=Path, help="where the temporary files go")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name).absolute()
        for minutes in map(int, options.minutes.split(",")):
            videos, work = write_footage(folder, minutes, options.speech), folder / "work"
            measured = run_measured(
                [REELCAP, "index", videos, "--work-dir", work, "--set", options.set], folder
            )
            print(f"{minutes} min, with {pq.read_metadata(work / TABLE_FILE).num_rows} shots: {measured}")
            print(
                *(f"  {line}" for line in measured.log.splitlines() if line.endswith(" s)")),
                sep="\n",
                flush=True,
            )


if __name__ == "__main__":
    main()
