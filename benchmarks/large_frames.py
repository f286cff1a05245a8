"""Generated 4K footage in H.264 and HEVC, as whole processes: its shots, and 8 frames, beside a plain decode.

    python -m benchmarks.large_frames [--rounds 1]

Each video is 16 seconds at 30 frames a second, with B-frames and a key frame every 2 seconds. The plain
decode is PyAV's of every frame, on all cores and with no conversion.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.footage import encode, pan, remux
from benchmarks.long_videos import decode
from benchmarks.turns import BIN, STOCK, by_turns, output_of

SIZE, RATE, SECONDS, REPEATS = (2160, 3840), 30, 2, 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        (videos := Path(name, "videos")).mkdir()
        for codec in ("libx264", "libx265"):
            loop = encode(Path(name, "loop.mp4"), pan(0, RATE * SECONDS, SIZE), RATE, codec=codec)
            video = remux(loop, videos / "video.mp4", REPEATS)
            print(f"{codec}, at {8e-6 * loop.stat().st_size / SECONDS:.0f} Mbit/s")
            decode(videos)  # This fetches the weights, which decide the frames' size.
            sides = {
                "shots": partial(output_of, [BIN / "reelcap", "shots", video]),
                "8 frames": partial(decode, videos),
                "a plain decode": partial(output_of, [*STOCK, "decode_all", video]),
            }
            by_turns(sides, options.rounds)


if __name__ == "__main__":
    main()
