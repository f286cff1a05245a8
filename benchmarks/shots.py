"""The F1 of `reelcap shots` on labelled videos, beside PySceneDetect's adaptive detector at its defaults.

    python benchmarks/shots.py FOLDER

FOLDER holds videos and boundaries.tsv, whose columns `video`, `first_frame` and `last_frame` give each
transition. A boundary is right within two frames of one, and each transition counts once.
"""

import csv
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

import scenedetect

from pipeline.decoding.views import Source
from pipeline.evaluation.tables import format_table
from pipeline.settings.general import General
from pipeline.shots.scanning import Cutting, find_shots, scanning_decoder

TOLERANCE = 2


def ours(video: Path) -> list[int]:
    with scanning_decoder(General()) as decoder:
        return [
            round(shot.start * shot.fps) for shot in find_shots(decoder, Source(str(video)), Cutting())[1:]
        ]


def theirs(video: Path) -> list[int]:
    return [
        start.frame_num for start, _ in scenedetect.detect(str(video), scenedetect.AdaptiveDetector())[1:]
    ]


def matched(
    found: list[int], labels: list[tuple[int, int]], tolerance: int = TOLERANCE
) -> list[tuple[int, int]]:
    left, hits = sorted(found), []
    for first, last in sorted(labels):
        if near := [cut for cut in left if first - tolerance <= cut <= last + tolerance]:
            left.remove(near[0])
            hits.append((first, last))
    return hits


def main(folder: Path) -> None:
    labels = defaultdict(list)
    with (folder / "boundaries.tsv").open(newline="") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            labels[folder / row["video"]].append((int(row["first_frame"]), int(row["last_frame"])))
    kinds = Counter(last - first > 1 for transitions in labels.values() for first, last in transitions)
    rows = [["", "found", f"of {kinds[False]} cuts", f"of {kinds[True]} gradual", "F1", "seconds"]]
    for name, detect in {"reelcap": ours, "PySceneDetect": theirs}.items():
        started = time.perf_counter()
        found = {video: detect(video) for video in labels}
        seconds, count = time.perf_counter() - started, sum(map(len, found.values()))
        hits = Counter(b - a > 1 for video in labels for a, b in matched(found[video], labels[video]))
        f1 = 2 * hits.total() / (count + kinds.total())
        rows.append([name, str(count), str(hits[False]), str(hits[True]), f"{f1:.2f}", f"{seconds:.1f}"])
    print(format_table(rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
