"""Encodes a shot as a clip: upright, progressive H.264 with the sound of all its source's tracks."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import OutputContainer

from pipeline.decoding.colour import BT_709, default_matrix
from pipeline.decoding.sampling import PLAYBACK_OVERLAP
from pipeline.decoding.sound import placed_sound, sound_tracks
from pipeline.decoding.views import Scan, Source


class Quality(NamedTuple):
    x264_options: dict[str, str]
    mp4_options: dict[str, str]


VERSION = 1  # Raise this when the same shot would give another clip.
TICKS = 120_000  # A second has this many, so that a frame at any common rate lasts a whole number of them.
HELD_TICKS = TICKS // 10  # Only a frame that lasts longer than this can count as held.
SOUND_RATE = 48_000
AAC_OPTIONS = {"aac_coder": "fast"}  # The other coders of PyAV 19.1 can hang on sound with digital silence.
MAX_LEVEL = 0.89  # This is -1 dB, which leaves headroom for the peaks that AAC adds.
# With B-frames, an MP4 file of uneven frames states the wrong duration.
EXPORT = Quality({"crf": "18", "preset": "veryfast", "bf": "0"}, {})
# A preview is in fragments, which a browser plays as they come. With `empty_moov`, Chromium waits for more.
PREVIEW = Quality(
    {"crf": "22", "preset": "ultrafast", "tune": "zerolatency", "g": "30"},
    {"movflags": "default_base_moof", "frag_duration": "250000", "flush_packets": "1"},
)


def encode_clip(scan: Scan, shot: Source, fps: float, path: Path, quality: Quality = EXPORT) -> None:
    """Write the scanned frames to `path`. They are encoded again, as a shot seldom starts at a key frame."""
    start = float(scan.times[0])
    if shot.start is not None and start - shot.start > PLAYBACK_OVERLAP:  # The video starts after the sound.
        start = shot.start
    try:
        with av.open(path, "w", "mp4", container_options=quality.mp4_options) as container:
            _write_streams(container, scan, Path(shot.path), start, fps, quality)
    except av.error.OSError as error:  # PyAV's exception cannot be given the name of the file.
        raise OSError(error.errno, error.strerror) from error


def encode_sound(part: Source, path: Path) -> None:
    """Write a preview of a part of a file's sound."""
    source = Path(part.path)
    with av.open(path, "w", "mp4", container_options=PREVIEW.mp4_options) as container:
        audio = container.add_stream("aac", SOUND_RATE, AAC_OPTIONS, layout="stereo")
        for second in _sound_frames(source, sound_tracks(source), part.start or 0, part.end or 0):
            container.mux(audio.encode(second))
        container.mux(audio.encode())


def _write_streams(
    container: OutputContainer, scan: Scan, source: Path, start: float, fps: float, quality: Quality
) -> None:
    video = container.add_stream(
        "libx264", Fraction(max(fps, 1)).limit_denominator(1001), quality.x264_options
    )
    codec = video.codec_context
    codec.height, codec.width = (max(2, side // 2 * 2) for side in scan.size)
    codec.pix_fmt, codec.time_base = "yuv420p", Fraction(1, TICKS)
    codec.colorspace = default_matrix(codec.width, codec.height)  # A player that ignores the tag assumes it.
    matrix = "ITU709" if codec.colorspace == BT_709 else "ITU601"
    tracks = sound_tracks(source)
    audio = container.add_stream("aac", SOUND_RATE, AAC_OPTIONS, layout="stereo") if tracks else None
    sound = _sound_frames(source, tracks, start, scan.end)

    durations: dict[int | None, int] = {}
    sound_seconds = 0

    def write_frame(frame: av.VideoFrame | None) -> None:
        for packet in video.encode(frame):
            packet.duration = durations.pop(packet.pts)
            container.mux(packet)

    for pixels, tick, duration in _timed_frames(scan, start):
        rgb = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels[: codec.height, : codec.width]), "rgb24")
        frame = rgb.reformat(format="yuv420p", dst_colorspace=matrix)
        frame.pts, frame.time_base, durations[tick] = tick, Fraction(1, TICKS), duration
        write_frame(frame)
        while audio and sound_seconds * TICKS < tick + duration and (second := next(sound, None)):
            container.mux(audio.encode(second))
            sound_seconds += 1
    write_frame(None)
    if audio:
        container.mux(audio.encode())


def _timed_frames(scan: Scan, start: float) -> Iterator[tuple[np.ndarray, int, int]]:
    """Yield each frame with its timestamp and its duration, in ticks."""
    edges = np.round((np.array([start, *scan.times[1:], scan.end]) - start) * TICKS).astype(int)
    order = np.arange(len(edges))
    edges = np.maximum.accumulate(edges - order) + order  # A repeated timestamp moves on by one tick.
    durations = np.diff(edges)
    usual = np.median(durations[:-1]) if len(durations) > 1 else 0
    frames = chain.from_iterable(scan.blocks)
    for pixels, tick, duration in zip(frames, edges[:-1].tolist(), durations.tolist(), strict=True):
        if tick == edges[-2] and duration > max(HELD_TICKS, 2 * usual):
            # Many programs ignore the last frame's duration, so a held frame is stored again at the end.
            closing = HELD_TICKS // 3
            yield pixels, tick, duration - closing
            yield pixels, tick + duration - closing, closing
        else:
            yield pixels, tick, duration


def _sound_frames(source: Path, tracks: list[int], start: float, end: float) -> Iterator[av.AudioFrame]:
    """Yield the sum of the tracks a second at a time, turned down as a whole if it would clip."""
    length = round((end - start) * SOUND_RATE)

    def mixed() -> Iterator[np.ndarray]:
        seconds = zip(*(_stereo_seconds(source, track, start, length) for track in tracks), strict=True)
        return (np.sum(parts, axis=0) for parts in seconds)

    gain = MAX_LEVEL / max([MAX_LEVEL, *(float(np.abs(second).max()) for second in mixed())])
    for number, second in enumerate(mixed()):
        frame = av.AudioFrame.from_ndarray(gain * second, "fltp", "stereo")
        frame.rate, frame.pts, frame.time_base = SOUND_RATE, number * SOUND_RATE, Fraction(1, SOUND_RATE)
        yield frame


def _stereo_seconds(source: Path, track: int, start: float, length: int) -> Iterator[np.ndarray]:
    """Yield `length` samples of a track, a second at a time, with silence where it has no sound."""
    pieces = placed_sound(source, track, start, SOUND_RATE)
    offset, piece = 0, np.zeros((2, 0))
    for first in range(0, length, SOUND_RATE):
        stop = min(first + SOUND_RATE, length)
        second = np.zeros((2, stop - first), np.float32)
        while offset < stop:
            part = piece[:, max(first - offset, 0) : stop - offset]
            # A camera's further channels may be microphones, so none is dropped as a downmix drops the LFE.
            second[:, max(offset - first, 0) :][:, : part.shape[1]] = part[:2] + part[2:].sum(0)
            if offset + piece.shape[1] > stop:
                break
            offset, piece = next(pieces, (length, piece))
        yield np.nan_to_num(second, posinf=0, neginf=0)
