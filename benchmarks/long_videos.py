"""8 frames from each of ten 5-minute 1080p videos, as whole processes: DecodeVideos beside decord.

    python -m benchmarks.long_videos [--videos 10] [--minutes 5] [--rounds 3]

The generated videos repeat 25 seconds of H.264, with B-frames and a key frame every 250. Both sides give
frames of 224 x 224, and decord's get_batch has a thread for each core. The scan of packets is timed apart.
"""

import argparse
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.footage import encode, pan, remux
from benchmarks.turns import BIN, STOCK, by_turns, output_of
from pipeline.decoding.frame_index import frame_index
from pipeline.runtime.processes import cores

FRAMES, SIDE, RATE, SECONDS = 8, 224, 30, 25
SETTINGS = f"frames={FRAMES},backbone=resnet18,weights.resnet18=random,motion_backbone=none"


def decode(videos: Path) -> None:
    stage = [BIN / "luigi", "--module", "tasks", "DecodeVideos", "--captioners", "marn", "--set", SETTINGS]
    output_of([*stage, "--dataset", videos], cwd=videos.parent)
    kept = list(videos.parent.glob("work/frames/*/*.npz"))
    assert len(kept) == len(list(videos.iterdir())), kept
    for output in videos.parent.glob("work/*"):  # the files' digests too, as for videos never seen before
        if output.name != "weights":
            shutil.rmtree(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--videos", type=int, default=10)
    parser.add_argument("--minutes", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--loop", type=Path, help="a video to repeat in place of the generated 25 seconds")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        (videos := Path(name, "videos")).mkdir()
        loop = options.loop or encode(
            Path(name, "loop.mp4"), pan(0, RATE * SECONDS, (1080, 1920), 0.002), RATE
        )
        repeats = 60 * options.minutes // SECONDS
        # Each starts some frames later, or all would have the same distances to their key frames.
        files = [remux(loop, videos / f"{n}.mp4", repeats, shift=25 * n) for n in range(options.videos)]
        started = time.perf_counter()
        frames = len(frame_index(files[0]).labels)
        seconds = time.perf_counter() - started
        print(f"{frames:,} frames in {files[0].stat().st_size / 1e6:.0f} MB, scanned in {seconds:.2f} s")
        decode(videos)  # which fetches the weights, since they decide the frames' size
        theirs = [*STOCK, "decord_frames", FRAMES, SIDE, cores(), *files]
        by_turns({"reelcap": partial(decode, videos), "decord": partial(output_of, theirs)}, options.rounds)


if __name__ == "__main__":
    main()
