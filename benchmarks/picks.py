"""The time that PickNet saves by running its CNN on the picked frames only.

    python benchmarks/picks.py MODEL_DIR FILE_OR_FOLDER...

Each file is decoded once and then captioned both ways, in alternating order, so that a machine whose speed
drifts favours neither. Both ways make the same picks and so generate the same caption.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import torch

from models.captioners.batch import Caption
from pipeline.captioning import load_model
from pipeline.captioning.model import TrainedModel
from pipeline.decoding.views import Samples, Source
from tasks.commands.files import find_files


@contextmanager
def timed(seconds: dict[str, float], name: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds[name] += time.perf_counter() - started


def from_picked_frames(model: TrainedModel, decoded: dict[str, Samples]) -> Caption:
    return model.generate(model.features(decoded))[0]


def from_all_frames(model: TrainedModel, decoded: dict[str, Samples]) -> Caption:
    with patch.object(model.network, "samples_needed", return_value=None):
        return model.generate(model.features(decoded))[0]


WAYS = {"all frames": from_all_frames, "picked frames": from_picked_frames}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    files, _ = find_files(arguments.files)
    if not files:
        parser.error("there are no videos to caption")

    seconds: dict[str, float] = defaultdict(float)
    frames = picks = alike = 0
    with load_model(arguments.model, arguments.device) as model:
        warm_up = from_all_frames(model, model.decode(Source(str(files[0]))))
        if "picks" not in warm_up.notes:
            parser.error(f"{model.card.captioner} picks no frames; name a picknet model")
        for index, file in enumerate(files):
            with timed(seconds, "decoding"):
                decoded = model.decode(Source(str(file)))
            captions = {}
            for name in sorted(WAYS, reverse=index % 2 == 1):
                with timed(seconds, name):
                    captions[name] = WAYS[name](model, decoded)
            frames += int(next(iter(decoded.values())).mask.sum())
            picks += len(captions["picked frames"].notes["picks"])
            alike += captions["picked frames"] == captions["all frames"]

    print(f"{len(files)} files on {model.device}, {torch.get_num_threads()} thread(s)")
    print(
        f"picked {picks / len(files):.1f} of {frames / len(files):.1f} frames a file; {alike} captions alike"
    )
    for name, total in seconds.items():
        print(f"{name:14}{1000 * total / len(files):8.1f} ms a file")
    every, picked, decoding = seconds["all frames"], seconds["picked frames"], seconds["decoding"]
    print(f"all frames / picked frames: {every / picked:.2f}")
    print(f"the same with decoding:     {(every + decoding) / (picked + decoding):.2f}")


if __name__ == "__main__":
    main()
