"""`reelcap caption` on one clip with warm caches, beside another checkout of reelcap.

    python -m benchmarks.start_up CHECKOUT CLIP [--captioner marn] [--rounds 7]

The other checkout trains the model, briefly and with the cpu preset's networks, so that both can open it.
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
    parser.add_argument("clip", type=Path)
    parser.add_argument("--captioner", default="marn")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    theirs = os.environ | {"PYTHONPATH": str(options.checkout.absolute())}
    with tempfile.TemporaryDirectory() as folder:
        train = [BIN / "luigi", "--module", "tasks", "Train", "--captioner", options.captioner]
        output_of([*train, "--preset", "cpu", "--set", BRIEF], cwd=folder, env=theirs)
        model = max(Path(folder).glob("work/trained/*/model.json")).parent
        caption = [BIN / "reelcap", "caption", options.clip.absolute(), "--model", model]
        sides = {
            "reelcap": partial(output_of, caption, cwd=folder),
            "the other checkout": partial(output_of, caption, cwd=folder, env=theirs),
        }
        print(*(f"{name}: {work()}" for name, work in sides.items()), sep="", end="")
        by_turns(sides, options.rounds)


if __name__ == "__main__":
    main()
