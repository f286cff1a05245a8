"""CAM-RNN: the animal to name is in one cell of two frames, and other animals fill the rest.

It differs from them only by a mark. In the control it fills every cell, so a mean serves as well.
"""

from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from benchmarks.mechanisms.harness import ANIMALS, WIDTH, Example, Experiment, drawn

FRAMES, CELLS = 6, 9


def run(folder: Path, seed: int, is_control: bool) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    looks, mark = rng.normal(size=(len(ANIMALS), WIDTH)), rng.normal(0, 1.5, WIDTH)

    def example() -> Example:
        animal = rng.integers(len(ANIMALS))
        is_shown = np.full((FRAMES, CELLS), is_control)
        is_shown[rng.choice(FRAMES, 2, replace=False), rng.integers(CELLS)] = True
        others = looks[rng.integers(len(ANIMALS), size=is_shown.shape)]
        grid = np.where(is_shown[..., None], looks[animal] + mark, others)
        return Example(f"there is a {ANIMALS[animal]} in the video", {"2d": rng.normal(grid, 0.5)})

    experiment, found = Experiment(folder, seed, drawn(example, (2000, 30, 200))), {}
    for form in ("none-rnn", "frame-rnn", "visual-rnn", "cam-rnn"):
        network = experiment.train("cam-rnn", form=form, motion_backbone="none", halve_every=0)
        found[f"right, {form}"] = experiment.right(network)

    gates: dict[bool, list[float]] = {True: [], False: []}
    for row, example in enumerate(experiment.test[:30]):
        with torch.no_grad():
            trace = network.trace(experiment.videos(1, row), example.caption)
        assert trace
        for word, gate in zip(trace.words, trace.steps["2d/gate"].flatten().tolist(), strict=True):
            gates[word in ANIMALS].append(100 * gate)
    return found | {"gate on the animal": fmean(gates[True]), "gate on other words": fmean(gates[False])}
