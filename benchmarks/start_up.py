"""`reelcap caption` on one file with warm caches, beside another checkout of reelcap.

    python -m benchmarks.start_up CHECKOUT FILE [--captioner marn] [--rounds 7]

Without `--captioner`, each has its pretrained captioner. With it, the other checkout trains that model,
briefly and with the cpu preset's networks, so that both can open it.
"""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.turns import BIN, by_turns, output_of

BRIEF = "demo_clips=10,epochs=1,min_steps=10,memory_epochs=1,picker_epochs=1,adaptation_epochs=1"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path)
    parser.add_argument("file", type=Path)
    parser.add_argument("--captioner")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    theirs = os.environ | {"PYTHONPATH": str(options.checkout.absolute())}
    caption = [BIN / "reelcap", "caption", options.file.absolute()]
    with tempfile.TemporaryDirectory() as folder:
        if options.captioner:
            train = [BIN / "luigi", "--module", "tasks", "Train", "--captioner", options.captioner]
            output_of([*train, "--preset", "cpu", "--set", BRIEF], cwd=folder, env=theirs)
            caption += ["--model", max(Path(folder).glob("work/trained/*/model.json")).parent]
        sides = {
            "reelcap": partial(output_of, caption, cwd=folder),
            "the other checkout": partial(output_of, caption, cwd=folder, env=theirs),
        }
        print(*(f"{name}: {work()}" for name, work in sides.items()), sep="", end="")
        by_turns(sides, options.rounds)


if __name__ == "__main__":
    main()
