"""Generated footage: pans over painted scenes, joined by cuts, dissolves and fades."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import islice
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw

from pipeline.exporting.clip_encoding import AAC_OPTIONS


def pan(
    seed: int, frames: int, size: tuple[int, int] = (90, 160), speed: float = 0.003
) -> Iterator[np.ndarray]:
    """A shot of coloured discs on a mottled ground. `speed` is the share of the width that a frame moves."""
    rng, (height, width) = np.random.default_rng(seed), size
    wide = width + round(speed * width * frames)
    ground = rng.integers(40, 216, 3) + rng.normal(0, 25, (9, 16 * wide // width, 3))
    scene = Image.fromarray(ground.clip(0, 255).astype(np.uint8)).resize(
        (wide, height), Image.Resampling.BICUBIC
    )
    for x, y, radius in rng.random((40 * wide // width, 3)):
        colour = tuple(rng.integers(0, 256, 3).tolist())
        ImageDraw.Draw(scene).circle((x * wide, y * height), (0.02 + 0.1 * radius) * height, fill=colour)
    pixels = (np.asarray(scene) + rng.normal(0, 5, (height, wide, 1))).clip(0, 255).astype(np.uint8)
    for left in (round(speed * width * number) for number in range(frames)):
        yield pixels[:, left : left + width]


def dissolved(first: Iterable[np.ndarray], second: Iterable[np.ndarray], frames: int) -> list[np.ndarray]:
    """Two shots whose last and first `frames` overlap."""
    before, after = list(first), iter(second)
    shares = np.arange(1, frames + 1) / (frames + 1)
    pairs = zip(shares, before[len(before) - frames :], islice(after, frames), strict=True)
    mixed = [((1 - share) * old + share * new).astype(np.uint8) for share, old, new in pairs]
    return [*before[: len(before) - frames], *mixed, *after]


def encode(
    path: Path,
    frames: Iterable[np.ndarray],
    rate: int | Fraction = 30,
    wave: np.ndarray | None = None,
    codec: str = "libx264",
) -> Path:
    """Write a video. `wave` is its sound, in mono at 16 kHz."""
    with av.open(path, "w") as file:
        stream = file.add_stream(codec, rate, {"preset": "veryfast"})
        sound = None if wave is None else file.add_stream("aac", 16_000, AAC_OPTIONS, layout="mono")
        for number, pixels in enumerate(frames):
            if number == 0:
                stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")))
        file.mux(stream.encode())
        if sound:
            samples = av.AudioFrame.from_ndarray(wave[None].astype(np.float32), "fltp", "mono")
            samples.pts, samples.rate = 0, 16_000
            file.mux(sound.encode(samples) + sound.encode())
    return path


def remux(source: Path, target: Path, repeats: int = 1, shift: int = 0) -> Path:
    """Copy a video's packets, `repeats` times over and `shift` frames earlier, without encoding."""
    with av.open(str(source)) as reading, av.open(str(target), "w") as writing:
        original = reading.streams.video[0]
        stream = writing.add_stream_from_template(original)
        packets = [packet for packet in reading.demux(original) if packet.size]
        for repeat in range(repeats):
            offset = (repeat * len(packets) - shift) * packets[0].duration
            for packet in packets:
                copy = av.Packet(bytes(packet))
                copy.pts, copy.dts, copy.duration = packet.pts + offset, packet.dts + offset, packet.duration
                copy.is_keyframe, copy.time_base, copy.stream = packet.is_keyframe, packet.time_base, stream
                writing.mux(copy)
    return target
