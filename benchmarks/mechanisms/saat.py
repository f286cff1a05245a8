"""SAAT: two animals are seen. The one on the left acts on the other, and only the motion says how.

In the control the boxes are swapped at random, so that nothing tells who acts.
"""

from pathlib import Path

import numpy as np
import torch

from benchmarks.mechanisms.harness import ANIMALS, WIDTH, Example, Experiment, drawn

VERBS = ("pushing", "chasing", "biting", "licking")
REGIONS = 4  # the subject, the object, and scenery


def run(folder: Path, seed: int, is_control: bool) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    looks, motions = rng.normal(size=(len(ANIMALS), WIDTH)), rng.normal(size=(len(VERBS), WIDTH))
    scenery = rng.normal(size=WIDTH)

    def example() -> Example:
        pair, verb = rng.choice(len(ANIMALS), 2, replace=False), rng.integers(len(VERBS))
        regions = np.concatenate([looks[pair], np.tile(scenery, (REGIONS - 2, 1))])
        boxes = rng.uniform(0.1, 0.9, (REGIONS, 4)).astype(np.float32)
        sides = rng.normal([0.2, 0.8], 0.05)
        boxes[:2, 0] = rng.permutation(sides) if is_control else sides
        order = rng.permutation(REGIONS)
        seen = {"2d": regions.mean(0)[None], "3d": motions[verb][None], "regions": regions[order]}
        caption = f"a {ANIMALS[pair[0]]} is {VERBS[verb]} a {ANIMALS[pair[1]]}"
        inputs = {name: rng.normal(mean, 0.3) for name, mean in seen.items()}
        return Example(caption, inputs, boxes[order], order.argsort()[:2].tolist())

    experiment, found = Experiment(folder, seed, drawn(example, (1500, 30, 200))), {}
    for label, boxes in (("without boxes", False), ("with boxes", True)):
        network = experiment.train("saat", boxes=boxes, epochs=3, halve_every=0)
        triples = [caption.notes["triple"] for caption in experiment.captions(network)]
        named = [(triple["subject"], triple["object"]) for triple in triples]
        truth = [tuple(example.caption.split()[1::4]) for example in experiment.test]
        found[f"subject and object right, {label}"] = 100 * np.equal(named, truth).all(1).mean()

    with torch.no_grad():
        attention = network.encode(experiment.videos())["region_attention"]  # type: ignore[operator]
    on_truth = attention.take_along_dim(
        torch.tensor([example.truth for example in experiment.test])[..., None], 2
    )
    subject, acted_on = (100 * on_truth.mean(0).flatten()).tolist()
    return found | {"attention on the true subject": subject, "attention on the true object": acted_on}
