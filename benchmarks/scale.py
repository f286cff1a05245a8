"""Time, memory, files and scratch space as a data set grows, with tiny generated clips and a tiny backbone.

    python -m benchmarks.scale [--videos 10000,100000] [--folder DIR] [--executor local]

Memory is the most that the command and its children hold together. It needs psutil.
"""

import argparse
import csv
import re
import sys
import tempfile
from pathlib import Path

import av
import numpy as np

from benchmarks.memory import Measured, run_measured

SIDE, FRAMES, ADDED = 32, 2, 10
SCRATCH_GB, CACHE_GB = 0.02, 0.01
SETTINGS = (
    f"backbone=timm/test_resnet,weights.timm/test_resnet=random,frames={FRAMES},frame_size={SIDE},"
    f"motion_backbone=none,scratch_gb={SCRATCH_GB},cache_gb={CACHE_GB},width=16,embedding=16,attention_width=8,"
    "epochs=1,memory_epochs=1,mix=0.5,batch_size=256,beam_size=1,max_words=5,java=false"
)
LARGE_VIDEOS, LARGE_ROW = 6000, (64, 2048)
WORDS = ("red", "green", "blue", "grey")


def encode(path: Path, shade: int) -> bytes:
    with av.open(path, "w") as file:
        stream = file.add_stream("mpeg4", 4, width=SIDE, height=SIDE)
        for number in range(FRAMES):
            pixels = np.full((SIDE, SIDE, 3), 10 * number, np.uint8)
            pixels[..., shade % 3] += 50 + 30 * shade
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        file.mux(stream.encode())
    return path.read_bytes()


def write_clips(folder: Path, numbers: range) -> None:
    """Each ends in a box of padding with its own number, so that no two files are alike."""
    folder.mkdir(exist_ok=True)
    samples = [encode(folder.with_name("sample.mp4"), shade) for shade in range(len(WORDS))]
    with (folder / "captions.csv").open("a", newline="") as file:
        table = csv.writer(file)
        table.writerows([("video", "caption", "split")] * (numbers.start == 0))
        for number in numbers:
            clip, kind = folder / f"{number // 1000:03}" / f"{number:06}.mp4", number % len(WORDS)
            clip.parent.mkdir(exist_ok=True)
            clip.write_bytes(samples[kind] + b"\0\0\0\x10free" + number.to_bytes(8))
            split = {0: "val", 1: "test"}.get(number % 101, "train")
            table.writerow([clip.relative_to(folder), f"a {WORDS[kind]} picture fades", split])


def measure(folder: Path, *arguments: str, more: str = "") -> Measured:
    command = [
        Path(sys.executable).with_name("luigi"),
        "--module",
        "tasks",
        *arguments,
        "--captioners",
        "marn",
    ]
    command += ["--dataset", folder / "clips", "--work-dir", folder / "work", "--set", f"{SETTINGS},{more}"]
    return run_measured(
        command, folder, lambda: sum(file.stat().st_size for file in folder.glob("work/frames/*/*"))
    )


def report(folder: Path, videos: int, executor: str) -> None:
    write_clips(folder / "clips", range(videos))
    measure(folder, "FetchWeights")
    first = measure(folder, "ExtractFeatures", "--executor", executor)
    files = [path for path in folder.glob("work/features/*/features.zarr/**/*") if path.is_file()]
    decoded = videos * FRAMES * SIDE * SIDE * 3
    print(f"{videos:,} videos\n  extraction: {first}, {1000 * first.seconds / videos:.2f} ms a video")
    print(
        f"  scratch: {first.scratch / 1e6:.1f} MB of {SCRATCH_GB * 1e3:g}; all frames {decoded / 1e6:.0f} MB"
    )
    size = sum(file.stat().st_size for file in files)
    print(f"  store: {size / 1e6:.0f} MB, a file for {videos / len(files):.0f} videos")
    print(f"  the rest of RunAll, with {CACHE_GB * 1e3:g} MB for features: {measure(folder, 'RunAll')}")
    print(f"  RunAll with nothing to do: {measure(folder, 'RunAll')}", flush=True)
    write_clips(folder / "clips", range(videos, videos + ADDED))
    more = measure(folder, "ExtractFeatures")
    print(f"  {ADDED} more videos: {more}, {' '.join(re.findall(r'decoded [0-9,]+', more.log))}", flush=True)


def report_streaming(folder: Path) -> None:
    """Imported features stand in for those of a large network."""
    write_clips(folder / "clips", range(LARGE_VIDEOS))
    np.save(folder / "one.npy", np.random.default_rng(0).standard_normal(LARGE_ROW, np.float32))
    (folder / "wide").mkdir()
    for number in range(LARGE_VIDEOS):
        (folder / "wide" / f"{number:06}.npy").hardlink_to(folder / "one.npy")
    more = (
        f"backbone=wide,features.wide={folder / 'wide'},frames={LARGE_ROW[0]},feature_dropout=0,batch_size=32"
    )
    measure(folder, "ExtractFeatures", more=more)
    size = sum(path.stat().st_size for path in folder.glob("work/features/*/features.zarr/features/*"))
    print(f"Train on a store of {size / 1e9:.1f} GB: {measure(folder, 'Train', more=more)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--videos", default="10000,100000")
    parser.add_argument("--folder", help="to work in; the temporary one if left out")
    parser.add_argument("--executor", default="local", help="of the first extraction")
    options = parser.parse_args()
    for videos in map(int, options.videos.split(",")):
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            report(Path(folder).absolute(), videos, options.executor)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        report_streaming(Path(folder).absolute())


if __name__ == "__main__":
    main()
