"""What is kept of a video's frames until its shots are known."""

import io
from bisect import bisect_left
from collections.abc import Iterator
from typing import IO

import cv2
import numpy as np
from PIL import Image

from pipeline.runtime.progress import stop_if_cancelled
from pipeline.shots.measures import displacement, sharpness
from pipeline.shots.signatures import MAX_SIGNATURE_FRAMES, SIGNATURE_SECONDS, SIGNATURE_SIDE

SAMPLE_SECONDS = (
    0.25  # A frame is kept as a possible thumbnail at this interval. Every other one is measured.
)


class FrameNotes:
    """Thumbnails and signatures wait on disk, so memory stays level. Frames are given by their numbers."""

    def __init__(self, times: np.ndarray, thumbnails: IO[bytes], tiny_frames: IO[bytes]) -> None:
        self.times = times  # It has each frame's start, and then the video's end.
        self.thumbnails, self.tiny_frames = thumbnails, tiny_frames
        self.sampled: list[int] = []
        self.offsets = [0]
        # These are by sample. A displacement is that from a sample to the next.
        self.sharpness_values: dict[int, float] = {}
        self.displacements: dict[int, float] = {}

    def watch(self, frames: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        last = None
        for number, frame in enumerate(frames):
            stop_if_cancelled("Finding shots")
            grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
            # Averaging is much quicker by a whole factor.
            tiny = cv2.resize(
                cv2.resize(grey, (6 * SIGNATURE_SIDE,) * 2),
                (SIGNATURE_SIDE,) * 2,
                interpolation=cv2.INTER_AREA,
            )
            self.tiny_frames.write(tiny.tobytes())
            if last is None or self.times[number] - self.times[self.sampled[-1]] > SAMPLE_SECONDS - 0.002:
                Image.fromarray(frame).save(picture := io.BytesIO(), "JPEG")
                self.offsets.append(self.offsets[-1] + self.thumbnails.write(picture.getbuffer()))
                sample = len(self.sampled)
                if last is not None and sample % 2:
                    self.displacements[sample - 1] = displacement(last, grey)
                # With few frames, each may be a shot of its own.
                if not sample % 2 or number == self.sampled[-1] + 1:
                    self.sharpness_values[sample] = sharpness(grey)
                self.sampled.append(number)
                last = grey
            yield frame

    def _samples(self, first: int, stop: int) -> range:
        """Return the samples between two frames or, if there is none, the one before."""
        start, end = bisect_left(self.sampled, first), bisect_left(self.sampled, stop)
        return range(min(start, end - 1), end)

    def motion(self, first: int, stop: int) -> float:
        """Return the mean speed, in widths of the frame a second."""
        measured = [sample for sample in self._samples(first, stop)[:-1] if sample in self.displacements]
        seconds = sum(self.times[self.sampled[n + 1]] - self.times[self.sampled[n]] for n in measured)
        return (
            round(float(sum(map(self.displacements.__getitem__, measured)) / seconds), 4) if measured else 0.0
        )

    def sharpness(self, first: int, stop: int) -> float:
        samples = self._samples(first, stop)
        values = [self.sharpness_values[sample] for sample in samples if sample in self.sharpness_values]
        return round(float(np.median(values or [self.sharpness_values[samples[0] - 1]])), 3)

    def thumbnail(self, first: int, stop: int) -> bytes:
        samples = self._samples(first, stop)
        middle = samples[len(samples) // 2]
        self.thumbnails.seek(self.offsets[middle])
        return self.thumbnails.read(self.offsets[middle + 1] - self.offsets[middle])

    def signature(self, first: int, stop: int) -> bytes:
        """Return the mean tiny frame of each SIGNATURE_SECONDS, whatever the frame rate."""
        size, seconds = SIGNATURE_SIDE**2, self.times[stop] - self.times[first]
        count = min(max(1, int(seconds / SIGNATURE_SECONDS + 1e-3)), MAX_SIGNATURE_FRAMES)
        means = []
        for start in self.times[first] + SIGNATURE_SECONDS * np.arange(count):
            shown = first + max(self.times[first:stop].searchsorted(start, "right") - 1, 0)
            after = max(first + self.times[first:stop].searchsorted(start + SIGNATURE_SECONDS), shown + 1)
            self.tiny_frames.seek(shown * size)
            frames = np.frombuffer(self.tiny_frames.read((after - shown) * size), np.uint8).reshape(-1, size)
            weights = np.diff(self.times[shown : after + 1].clip(start, start + SIGNATURE_SECONDS)) + 1e-9
            means.append(np.average(frames, 0, weights).round())
        return np.array(means, np.uint8).tobytes()
