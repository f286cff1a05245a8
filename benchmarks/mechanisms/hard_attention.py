"""Hard attention: one cell of 16 holds the animal to name, and inference reads only the arg-max cell.

The other cells hold noise. In the control every cell holds the animal, so any will do.
"""

from pathlib import Path

import numpy as np

from benchmarks.mechanisms.harness import ANIMALS, WIDTH, Example, Experiment, drawn

CELLS = 16


def run(folder: Path, seed: int, is_control: bool) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    looks, mark = rng.normal(size=(len(ANIMALS), WIDTH)), rng.normal(size=WIDTH)

    def example() -> Example:
        animal = rng.integers(len(ANIMALS))
        grid = rng.normal(size=(CELLS, WIDTH))
        grid[slice(None) if is_control else rng.integers(CELLS)] = looks[animal] + mark
        return Example(f"a {ANIMALS[animal]} sits", {"2d": rng.normal(grid, 0.5)[None]})

    experiment, found = Experiment(folder, seed, drawn(example, (3000, 30, 200))), {}
    # Every batch is sampled, since the expected context would train the attention by itself. As in the paper
    # there is no gate: it would shut while the context is still noise, and then nothing is learnt.
    hard = {"inference": "arg-max", "sample_share": 1, "gate": False, "epochs": 4, "halve_every": 0}
    for label, overrides in (("without REINFORCE", {"reinforce": 0}), ("with REINFORCE", {})):
        found[f"right, {label}"] = experiment.right(experiment.train("sat-hard", **hard, **overrides))
    return found
