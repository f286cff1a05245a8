"""Reads a video's sound as uint8 log-mel spectrograms, which are sent and batched like frames."""

import math
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from pipeline.decoding.containers import open_container, picture_streams, time_origin
from pipeline.decoding.files import IMAGE_KINDS, identify
from pipeline.decoding.frame_index import frame_index
from pipeline.decoding.timestamps import MAX_JUMP
from pipeline.decoding.views import SAMPLE_RATE, Samples, SoundView

WINDOW, HOP = 400, 160  # A column is 25 ms of sound, and there is one every 10 ms.
FLOOR, LEVELS = -10, 20  # A byte is LEVELS * (log10(power) - FLOOR): steps of half a decibel.
SILENCE = 1e-3  # A segment that stays below this fraction of full scale is left out.
CANCELLED = 0.01  # Channels have cancelled out if their mean has less than this share of one's energy.
MAX_DRIFT = 0.1  # A timestamp may run this many seconds ahead of the sound before it.
PRE_ROLL = 0.5  # Decoding starts this many seconds early, since the first frames after a seek are inaccurate.


@cache
def mel_filters(bands: int) -> np.ndarray:
    """Return Slaney's mel filter bank as (band, bin): equal areas, linear to 1 kHz and then logarithmic."""
    step = math.log(6.4) / 27
    mels = np.linspace(0, 15 + math.log(SAMPLE_RATE / 2000) / step, bands + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp(step * (mels - 15)))
    bins = np.fft.rfftfreq(WINDOW, 1 / SAMPLE_RATE)
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    return np.stack([np.interp(bins, corner, [0, 2 / (corner[2] - corner[0]), 0]) for corner in corners])


def spectrogram(wave: np.ndarray, bands: int) -> np.ndarray:
    """Return the log-mel spectrogram as uint8 (band, column), the highest band first."""
    padded = np.pad(wave, WINDOW // 2, "reflect")
    columns = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[: len(wave) : HOP]
    power = np.abs(np.fft.rfft(columns * np.hanning(WINDOW + 1)[:-1])) ** 2
    levels = LEVELS * (np.log10(mel_filters(bands) @ power.T + 10.0**FLOOR) - FLOOR)
    return levels.round().clip(0, 255).astype(np.uint8)[::-1]


def sound_tracks(path: Path) -> list[int]:
    """Return the positions of the file's sound tracks that FFmpeg has a decoder for."""
    if identify(path) in IMAGE_KINDS:
        return []
    with open_container(path) as container:
        return [track for track, stream in enumerate(container.streams.audio) if stream.codec_context]


def _frames(container: InputContainer, track: int, since: float) -> Iterator[av.AudioFrame]:
    """Yield a track's frames. Damaged ones are skipped, since the video may still be intact."""
    if since > 0:
        with suppress(av.FFmpegError):  # If seeking fails, the file is read from its start.
            container.seek(round(since * av.time_base))
    for packet in container.demux(audio=track):
        try:
            yield from (frame for frame in packet.decode() if isinstance(frame, av.AudioFrame))
        except av.FFmpegError as error:
            if isinstance(error, MemoryError):
                raise


def placed_sound(
    path: Path, track: int, start: float, rate: int
) -> Generator[tuple[int, np.ndarray], None, None]:
    """Yield pieces of a track, (channel, sample), each with its offset in samples from `start` seconds."""
    with open_container(path) as container:
        # A joined file repeats timestamps, so seeking is unsafe.
        is_joined = bool(picture_streams(container)) and frame_index(path).is_joined
        origin = time_origin(container) + start
        form, place, shift = None, -round(start * rate), 0
        for frame in _frames(
            container, track, origin - PRE_ROLL if start > PRE_ROLL and not is_joined else 0
        ):
            stated = place if frame.time is None else round((frame.time - origin) * rate) + shift
            if is_joined and form and not -MAX_DRIFT <= (stated - place) / rate <= MAX_JUMP:
                shift, stated = shift + place - stated, place
            if form != (form := (frame.format.name, frame.layout.name, frame.rate)):  # The format may change.
                resampler, place = av.AudioResampler("fltp", rate=rate), stated
            elif stated - place > MAX_DRIFT * rate:  # The recording dropped out.
                place = stated
            for piece in resampler.resample(frame):
                yield place, piece.to_ndarray()
                place += piece.samples


def read_wave(path: Path, start: float, seconds: float) -> np.ndarray:
    """Return the mono mix of all tracks from `start` seconds on, with zeros where there is no sound."""
    silence = np.zeros(round(seconds * SAMPLE_RATE), np.float32)
    return sum((track_wave(path, track, start, seconds) for track in sound_tracks(path)), silence)


def track_wave(path: Path, track: int, start: float, seconds: float) -> np.ndarray:
    """Return one track in mono."""
    length = round(seconds * SAMPLE_RATE)
    waves = np.zeros((2, length), np.float32)  # The rows are the channels' mean and the first channel.
    with closing(placed_sound(path, track, start, SAMPLE_RATE)) as pieces:
        for place, piece in pieces:
            if place >= length:
                break
            part = piece[:, max(-place, 0) : length - place]
            waves[:, max(place, 0) :][:, : part.shape[1]] = part.mean(0), part[0]
    waves = np.nan_to_num(waves)
    mean_energy, first_energy = np.square(waves).sum(1)
    # If one of two channels is inverted, their mean is almost silent.
    return waves[1] if mean_energy < CANCELLED * first_energy else waves[0]


def read_sound(path: Path, start: float, end: float, view: SoundView) -> Samples:
    """Return evenly spaced segments, each timed by its middle. A silent video gives only padding."""
    bands, columns = view.crop
    samples, real = Samples.blank(view), 0
    if not sound_tracks(path):
        return samples
    length = min(columns * HOP / SAMPLE_RATE, end - start)
    count = min(view.count, math.ceil((end - start) / length - 0.1))
    for middle in start + (np.arange(count) + 0.5) * (end - start) / count:
        first = np.clip(middle - length / 2, start, end - length)
        wave = read_wave(path, first, length)
        if np.abs(wave).max(initial=0) > SILENCE:
            samples.pixels[real, 0, ..., 0] = spectrogram(np.pad(wave, (0, columns * HOP - len(wave))), bands)
            samples.times[real], real = first + length / 2, real + 1
    return samples
