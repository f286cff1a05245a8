"""MARN: most videos are of a few common things, and each of many rare ones is seen three times.

The test videos are of rare things. In the control the memory's visual contexts are shuffled among the words.
"""

from pathlib import Path

import numpy as np
import torch

from benchmarks.mechanisms.harness import WIDTH, Example, Experiment
from models.captioners.spec import WEIGHTS_FILE
from models.tensors import load_tensors, serialise

COMMON, RARE, FRAMES = 10, 150, 3


def run(folder: Path, seed: int, is_control: bool) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    looks = rng.normal(size=(COMMON + RARE, WIDTH))
    common, rare = list(range(COMMON)), list(range(COMMON, COMMON + RARE))

    def example(thing: int) -> Example:
        frames = rng.normal(rng.normal(looks[thing], 0.5), 0.3, (FRAMES, WIDTH))
        return Example(f"a thing{thing} moves", {"2d": frames})

    def shuffle_memory(phase: Path) -> None:
        if is_control and (phase / "memory.zarr").exists():
            weights = load_tensors(phase / WEIGHTS_FILE)[0]
            context = weights["memory.context"]
            weights["memory.context"] = context[torch.from_numpy(rng.permutation(len(context)))]
            (phase / WEIGHTS_FILE).write_bytes(serialise(weights))

    things = (common * 100 + rare * 3, common * 10 + rare[::3], rare * 2)
    experiment = Experiment(folder, seed, [list(map(example, split_things)) for split_things in things])
    network = experiment.train(
        "marn", shuffle_memory, motion_backbone="none", normalise=True, zipf_start=True, epochs=2
    )
    return {
        "rare nouns right, base decoder": experiment.right(network, "base"),
        "rare nouns right, with the memory": experiment.right(network),
        "lambda": 100 * network.get_buffer("mix").item(),
    }
