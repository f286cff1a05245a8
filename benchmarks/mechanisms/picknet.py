"""PickNet: 3 of 30 frames each show one word of the caption, and the rest are near-duplicates.

A part of a key frame is brighter in the picker's glance. In the control, three other frames are.
"""

from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.mechanisms.harness import ANIMALS, WIDTH, Example, Experiment, drawn

FRAMES, PIXELS = 30, 48
SLOTS = (("red", "white", "black", "brown"), ANIMALS[:4], ("runs", "sits", "eats", "jumps"))


def run(folder: Path, seed: int, is_control: bool) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    looks = {word: rng.normal(size=WIDTH) for slot in SLOTS for word in slot}

    def key_frames() -> list[int]:
        return sorted(rng.choice(range(1, FRAMES), len(SLOTS), replace=False).tolist())

    def example() -> Example:
        words, keys = [str(rng.choice(slot)) for slot in SLOTS], key_frames()
        frames = rng.normal(rng.normal(0, 0.3, WIDTH), 0.1, (FRAMES, WIDTH))
        frames[keys] += [looks[word] for word in words]
        glances = rng.normal(rng.uniform(0, 0.5, PIXELS), 0.02, (FRAMES, PIXELS))
        glances[key_frames() if is_control else keys] += (
            np.eye(len(SLOTS)).repeat(PIXELS // len(SLOTS), 1) / 2
        )
        return Example(f"a {' '.join(words)}", {"glances": glances, "2d": frames}, truth=keys)

    experiment = Experiment(folder, seed, drawn(example))
    schedule = {"min_steps": 40, "picker_epochs": 2, "picker_rate": 3e-3, "adaptation_rate": 3e-3}
    network = experiment.train(
        "picknet", epochs=8, halve_every=0, scheduled_sampling=0, normalise=True, **schedule
    )
    picks = [caption.notes["picks"] for caption in experiment.captions(network)]
    recall = fmean(
        key in video_picks
        for video_picks, truth in zip(picks, experiment.test, strict=True)
        for key in truth.truth
    )
    return {
        "key frames picked": 100 * recall,
        "videos with 3 to 7 picks": 100 * fmean(3 <= len(video_picks) <= 7 for video_picks in picks),
        **{
            f"right, {variant or 'learned'} picks": experiment.right(network, variant)
            for variant in ("", "random", "even")
        },
    }
