"""From footage to an index, as whole processes: beside a plain script, and beside another checkout.

    python -m benchmarks.archive FOOTAGE [--join FOLDER...] [--checkout DIR] [--rounds 1]

`--join` first joins those folders' videos into FOOTAGE/joined.mp4, at 720p. Without `--checkout`, shots,
embeddings and captions are timed beside PySceneDetect and `transformers`, which take as many frames of a
shot. With it, the time until the footage can be searched is timed beside that checkout.
Each run has a new work folder, and the machine's caches are warm.
"""

import argparse
import json
import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import av
import numpy as np

from benchmarks.footage import encode, pan
from benchmarks.turns import BIN, STOCK, by_turns, output_of
from models.backbones.registry import find_backbone
from models.captioners.vlm_spec import VlmSpec
from pipeline.settings.index import SEARCH_BACKBONE, IndexSettings

HEIGHT, WIDTH = 720, 1280
NO_WORDS = "index_speech=false,index_text=false"


def frames_of(folders: Sequence[Path]) -> Iterator[np.ndarray]:
    for video in (video for folder in folders for video in sorted(folder.glob("*.mp4"))):
        with av.open(video) as file:
            for frame in file.decode(video=0):
                yield frame.to_ndarray(width=WIDTH, height=HEIGHT, format="rgb24")


def index(settings: str, checkout: Path, footage: Path) -> None:
    environment = os.environ | {"PYTHONPATH": str(checkout.absolute())}
    with tempfile.TemporaryDirectory() as folder:
        output_of([BIN / "reelcap", "index", footage, "--set", settings], cwd=folder, env=environment)
        records = (json.loads(file.read_bytes()) for file in Path(folder).glob("work/*/*/record.json"))
        seconds: Counter[str] = Counter()
        for record in records:
            seconds[record["stage"]] += round(record["seconds"])
    print(f"The stages of {checkout} took, in seconds: {dict(+seconds)}")


def plain_script(footage: Path) -> None:
    spec, settings = VlmSpec(), IndexSettings()
    embedding = [find_backbone(SEARCH_BACKBONE).weights, settings.index_rate, settings.index_frames]
    captioning = [find_backbone(spec.family).weights, spec.caption_prompt, spec.frames]
    lines = output_of([*STOCK, "index", *embedding, *captioning, *footage.glob("*.mp4")]).splitlines()
    print(f"The plain script captioned {len(lines)} shots.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("footage", type=Path)
    parser.add_argument("--join", type=Path, nargs="+")
    parser.add_argument("--checkout", type=Path)
    parser.add_argument("--rounds", type=int, default=1)
    options, ours = parser.parse_args(), Path(__file__).parents[1]
    if options.join:
        options.footage.mkdir(exist_ok=True)
        encode(options.footage / "joined.mp4", frames_of(options.join))
    if options.checkout:
        sides = {
            "reelcap": partial(index, f"index_captions=false,{NO_WORDS}", ours),
            "the other checkout": partial(index, "index_captions=false", options.checkout),
        }
    else:
        sides = {"reelcap": partial(index, NO_WORDS, ours), "the plain script": plain_script}
    with tempfile.TemporaryDirectory() as folder:  # One shot fills the caches.
        encode(Path(folder, "shot.mp4"), pan(0, 30))
        for work in sides.values():
            work(Path(folder))
    by_turns(
        {name: partial(work, options.footage.absolute()) for name, work in sides.items()}, options.rounds
    )


if __name__ == "__main__":
    main()
