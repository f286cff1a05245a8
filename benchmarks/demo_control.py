"""Do the demo's captioners see? Their accuracy on unseen clips, and again with the clips shuffled.

    python benchmarks/demo_control.py [WORK_DIR]      after `make run`

The control gives every caption another clip's features, and trains and predicts again.
"""

import csv
import json
import random
import sys
from pathlib import Path

import luigi

from data.demo import ACTIONS, COLOURS, SHAPES, draw_scene
from tasks import Predict


def accuracy(predictions: list[dict]) -> list[float]:
    """The percentages of right colours, shapes and actions."""
    right = []
    for entry in predictions:
        scene, words = draw_scene(int(entry["image_id"].removeprefix("clip"))), entry["caption"].split()
        action = any(wording in entry["caption"] for wording in ACTIONS[scene.action])
        right.append((words[1:2] == [scene.subject.colour], words[2:3] == [scene.subject.shape], action))
    return [100 * sum(column) / len(right) for column in zip(*right, strict=True)]


def other_clips(clips: list[str]) -> dict[str, str]:
    order = random.Random(0).sample(clips, len(clips))
    return dict(zip(order, order[1:] + order[:1], strict=True))


def shuffled_predictions(work: Path, run: dict) -> dict[str, list[dict]]:
    """Features are kept by the content of their clip, so this extracts nothing."""
    demo = work / next(output for output in run["outputs"] if output.startswith("demo/"))
    header, *rows = csv.reader((demo / "captions.csv").read_text().splitlines())
    swap = other_clips(sorted({video for _, video, *_ in rows}))
    with (work / "shuffled.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *([name, swap[video], *rest] for name, video, *rest in rows)])
    flags = {"dataset": work / "shuffled.csv", "media_dir": demo, "work_dir": work, "preset": "demo"}
    task = Predict(**flags, captioners=",".join(run["captioners"]))
    if not luigi.build([task], local_scheduler=True, log_level="WARNING"):
        raise SystemExit(1)
    return {
        done.captioner: json.loads((done.folder / "predictions.json").read_text()) for done in task.requires()
    }


def main() -> None:
    work = Path(sys.argv[1] if len(sys.argv) > 1 else "work")
    controls = shuffled_predictions(work, json.loads((work / "run.json").read_text()))
    print(f"{'':9} colour  shape action   shuffled: colour  shape action")
    print(f"{'chance':9}" + "".join(f"{100 / len(kinds):7.0f}" for kinds in (COLOURS, SHAPES, ACTIONS)))
    for name, control in controls.items():
        predictions = json.loads((work / f"{name}.predictions.json").read_text())
        cells = [
            "".join(f"{percent:7.0f}" for percent in accuracy(entries)) for entries in (predictions, control)
        ]
        print(f"{name:9}{cells[0]}{'':12}{cells[1]}")


if __name__ == "__main__":
    main()
