"""A whole run of the cpu preset in a new work folder, beside another checkout of reelcap.

    python -m benchmarks.preset CHECKOUT DATASET [--limit 100] [--rounds 1]

Run a few items with each checkout first, so that the downloads and the exports are cached.
"""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.turns import BIN, by_turns, output_of


def run_all(checkout: Path, dataset: Path, limit: int) -> None:
    flags = ["--dataset", dataset.absolute(), "--preset", "cpu", "--limit", limit, "--set", "java=false"]
    environment = os.environ | {"PYTHONPATH": str(checkout.absolute())}
    with tempfile.TemporaryDirectory() as folder:
        output_of([BIN / "luigi", "--module", "tasks", "RunAll", *flags], cwd=folder, env=environment)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--limit", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    checkouts = {"reelcap": Path(__file__).parents[1], "the other checkout": options.checkout}
    sides = {name: partial(run_all, path, options.dataset, options.limit) for name, path in checkouts.items()}
    by_turns(sides, options.rounds)


if __name__ == "__main__":
    main()
