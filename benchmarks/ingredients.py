"""What each ingredient of the best preset adds, by cross-validation within the training split.

    python benchmarks/ingredients.py DATASET WORK_DIR [--scored 1,2,3] [--only NAME,NAME]

The folds are those of `--folds 3`. Each row changes the settings of the row that it names, and the interval
of the difference is a paired bootstrap's over the scored items.
"""

import argparse
from pathlib import Path

import luigi
import numpy as np

from pipeline.evaluation.results import PER_ITEM_FILE
from pipeline.storage.files import read_json
from tasks import Score

FOLDS = 3
NO_ENDS = {"a", "an", "the", "and", "of", "with", "in", "on", "to", "at", "is", "are", "about", "his"}
PLAIN = (
    "backbone=resnet50,frames=6,cells=0,averaging=0,of=transformer,best.samples=0,best.neighbours=0,"
    "grounding=false"
)
# Each row's name, the row that it builds on, and what it changes.
ROWS = {
    "plain": ("", PLAIN),
    "dinov2": ("plain", "backbone=dinov2-base,frame_size=168,frames=4"),
    "grid": ("dinov2", "cells=2"),
    "averaging": ("grid", "averaging=1"),
    "consensus": ("averaging", "consensus=true"),
    "smoothing": ("averaging", "label_smoothing=0.1"),
    "self-critical": ("averaging", "self_critical_epochs=1"),
    "mbr": ("averaging", "best.samples=150"),
    "neighbours": ("mbr", "best.neighbours=64"),
    "resnet-again": ("neighbours", "backbone=resnet50,frame_size=0,frames=6,cells=0"),
    "two-seeds": ("neighbours", "of=transformer+transformer"),
    "siglip": ("neighbours", "backbone=siglip-base,frame_size=224,frames=6"),
    "no-grid": ("siglip", "cells=0"),
}


def settings_of(row: str) -> str:
    return f"{settings_of(ROWS[row][0])},{ROWS[row][1]}" if row else "java=false"


def item_scores(row: str, dataset: Path, work_dir: Path, fold: int) -> list[tuple[float, bool]]:
    """Each item's CIDEr, and whether its caption breaks off."""
    task = Score(
        dataset=dataset, work_dir=work_dir, folds=FOLDS, fold=fold, preset="best", set=settings_of(row)
    )
    if not luigi.build([task], local_scheduler=True, log_level="WARNING"):
        raise SystemExit(f"{row} failed")
    found = read_json(task.requires().folder / PER_ITEM_FILE)
    scores, captions = found["scores"]["best"], found["captions"]["best"]
    return [(scores[item]["CIDEr"], captions[item].split()[-1] in NO_ENDS) for item in sorted(scores)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", type=Path)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("--scored", default="1,2,3", help="the folds to score")
    parser.add_argument("--only", default=",".join(ROWS))
    options = parser.parse_args()
    folds = [int(fold) for fold in options.scored.split(",")]
    scores = {
        row: np.concatenate([item_scores(row, options.dataset, options.work_dir, fold) for fold in folds])
        for row in options.only.split(",")
    }
    for row, pairs in scores.items():
        ciders, broken = pairs.T
        line = f"{row:14} CIDEr {ciders.mean():5.1f} on {len(ciders)} items"
        line += f", of which {broken.sum():.0f} break off"
        if (base := ROWS[row][0]) in scores:
            gains = ciders - scores[base][:, 0]
            low, high = np.percentile(
                np.random.default_rng(0).choice(gains, (2000, len(ciders))).mean(1), [2.5, 97.5]
            )
            line += f"; {gains.mean():+.1f} ({low:+.1f} to {high:+.1f}) over {base}"
        print(line)


if __name__ == "__main__":
    main()
