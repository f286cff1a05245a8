"""The precision and recall of `duplicate_of`, on generated copies of real clips.

    python -m benchmarks.duplicates CLIPS WORK

The longest shot of each clip is cut in two. The first half is the original, and the second is another shot
of the same scene, as is a closer view of the first. The original has four copies. Each file is one row.
"""

import argparse
import random
import subprocess
from collections import Counter
from pathlib import Path

from benchmarks.search import indexed
from pipeline.decoding.process import DecoderProcess
from pipeline.decoding.views import Source
from pipeline.shots.scanning import Cutting, find_shots

LEAST_SECONDS = 2.4
COPIES = ("small", "poor", "trimmed", "retimed")


def write_versions(clip: Path, start: float, seconds: float, folder: Path) -> None:
    rng, half = random.Random(clip.name), seconds / 2
    head, tail = rng.uniform(0.1, 0.3) * half, rng.uniform(0, 0.2) * half
    versions = {  # Each has its start, its length, its filter and its CRF.
        "original": (start, half, "scale=-2:360", 18),
        "later": (start + half, half, "scale=-2:360", 18),
        "closer": (start, half, "crop=iw*0.8:ih*0.8,scale=-2:360", 18),
        "small": (start, half, f"scale=-2:{rng.choice([120, 144, 180, 240])}", 26),
        "poor": (start, half, "scale=-2:360", rng.randint(34, 40)),
        "trimmed": (start + head, half - head - tail, "scale=-2:270", 26),
        "retimed": (start, half, "fps=20,scale=-2:270,eq=contrast=1.08", 26),
    }
    for name, (first, length, filters, quality) in versions.items():
        options = ["-ss", first, "-t", length, "-vf", filters, "-crf", quality, "-preset", "veryfast", "-an"]
        if not (target := folder / f"{clip.stem} {name}.mp4").exists():
            subprocess.run(["ffmpeg", "-v", "error", "-i", clip, *map(str, options), target], check=True)


def write_footage(clips: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with DecoderProcess() as decoder:
        for clip in sorted(path for path in clips.rglob("*") if path.suffix in (".mp4", ".avi")):
            shots = find_shots(decoder, Source(str(clip)), Cutting())
            seconds, start = max((shot.clean_end - shot.clean_start, shot.clean_start) for shot in shots)
            if seconds >= LEAST_SECONDS:
                write_versions(clip, start, min(seconds, 10), folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("clips", type=Path)
    parser.add_argument("work", type=Path)
    options = parser.parse_args()
    write_footage(options.clips, footage := options.work / "versions")
    index = indexed(footage, options.work, "shots=false,index_speech=false,index_text=false,index_frames=1")
    shots = {
        shot.id: (*Path(shot.file).stem.rsplit(" ", 1), shot.duplicate_of) for shot in index.database.shots()
    }
    marked = [(shot[:2], shots[shot[2]][:2]) for shot in shots.values() if shot[2]]
    right = [(a, b) for a, b in marked if a[0] == b[0] and {a[1], b[1]} <= {"original", *COPIES}]
    copies = sum(version in COPIES for _, version, _ in shots.values())
    print(f"Right: {len(right)} of {len(marked)} that are marked, and of {copies} copies")
    print(
        "Kept:",
        Counter(version for _, version, _ in (shots[i] for i in {s[2] for s in shots.values() if s[2]})),
    )
    print("Wrong:", [pair for pair in marked if pair not in right])


if __name__ == "__main__":
    main()
