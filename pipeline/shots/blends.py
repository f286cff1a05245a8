"""Finds dissolves and fades.

In the middle of one, a frame is the mean of an earlier and a later one, and has less detail than they have;
a pan keeps its detail. It does not count if the picture comes back. The constants were tuned on generated
joins.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from pipeline.shots.bars import within_bars
from pipeline.shots.cuts import FLASH

FINE, COARSE = (80, 45), (32, 18)  # The (width, height) of the two sizes that frames are compared at.
FINE_CENTRE, COARSE_CENTRE = np.s_[7:-7, 5:-5], np.s_[3:-3, 2:-2]  # This crops logos and tickers.

LEAST_CHANGE = 0.4  # The least 1 - correlation of the pictures before and after.
MAX_RESIDUAL = 0.34  # A blend's largest `_residual`. Across a cut, the residual is 0.5.
QUICK_HALF, MAX_QUICK_RESIDUAL = 0.1, 0.25  # Within so few seconds, little moves during a blend.
# A blend's share of its ends' squared gradient. An even mix has 0.5, and a lens out of focus has less.
LEAST_DETAIL, MAX_DETAIL = 0.4, 0.85
BLANK = 30  # The variance below which a frame is of one colour.
LEAST_SLOPE = 0.15  # A blend goes on while it keeps this share of the pace that it has in its middle.

HALF_LENGTHS = (
    np.array([1, 2, 3, 5, 8, 12, 18, 27]) / 30
)  # These are seconds, of the dissolves that are sought.
REACH = 2.0  # A blend is followed for this many seconds from its middle.


class Blend(NamedTuple):
    """A possible dissolve or fade. All but the residual are frames."""

    residual: float
    middle: int
    half: int  # It was found by the frames this far from its middle.
    first: int  # The first mixed frame, and the first that is clean again.
    stop: int


class BlendFinder:
    """Judges the frames of one stretch of a video."""

    def __init__(self, frames: np.ndarray, greys: np.ndarray, rate: float) -> None:
        self.rate, picture = rate, within_bars(greys.max(0))
        fine = np.stack([cv2.resize(grey[picture], FINE)[FINE_CENTRE] for grey in greys])
        down, across = (
            np.square(np.diff(fine.astype(np.float32), axis=axis)).mean((1, 2)) for axis in (1, 2)
        )
        self.detail = 1 + down + across
        coarse = [
            cv2.resize(frame[picture], COARSE, interpolation=cv2.INTER_AREA)[COARSE_CENTRE]
            for frame in frames
        ]
        pixels = np.stack(coarse).astype(np.float32)
        pixels = (pixels - pixels.mean((1, 2), keepdims=True)).reshape(len(frames), -1)
        self.covariance = pixels @ pixels.T / pixels.shape[1]  # (frame, frame)
        self.contrasts = np.sqrt(self.covariance.diagonal())

    def blends(self, first: int, stop: int) -> Iterator[Blend]:
        """Yield the blends whose middles are between two frames. Most are found many times over."""
        middles = np.arange(first, stop)
        for half in np.unique(np.maximum(1, (HALF_LENGTHS * self.rate).round().astype(int))).tolist():
            before, after = self._clipped(middles - half), self._clipped(middles + half)
            residual = self._residual(before, middles, after)
            detail = 2 * self.detail[middles] / (self.detail[before] + self.detail[after])
            is_mix = residual < (MAX_QUICK_RESIDUAL if half <= QUICK_HALF * self.rate else MAX_RESIDUAL)
            places = np.flatnonzero(is_mix & (detail > LEAST_DETAIL) & (detail < MAX_DETAIL))
            for place in places[self._change(before[places], after[places]) > LEAST_CHANGE]:
                extent = self._extent(before[place], after[place])
                yield Blend(float(residual[place]), int(middles[place]), half, *extent)

    def _clipped(self, frames: np.ndarray) -> np.ndarray:
        return frames.clip(0, len(self.covariance) - 1)

    def _change(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Return 1 - the highest correlation of the frames up to `before` with those from `after` on."""
        deviation, reach = np.sqrt(self.covariance.diagonal() + BLANK), max(1, round(FLASH * self.rate))
        pairs = (
            (self._clipped(before - back), self._clipped(after + on))
            for back, on in product(range(reach), repeat=2)
        )
        return 1 - np.max([self.covariance[a, b] / (deviation[a] * deviation[b]) for a, b in pairs], axis=0)

    def _residual(self, a: np.ndarray, middle: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return |middle - (a + b) / 2| / |a - b|, by the length of a triangle's median."""

        def squared(one: np.ndarray, other: np.ndarray) -> np.ndarray:
            return self.covariance[one, one] + self.covariance[other, other] - 2 * self.covariance[one, other]

        median = (squared(a, middle) + squared(middle, b)) / 2 - squared(a, b) / 4
        # Two blank frames are unrelated by their correlation, but there is no transition between them.
        return np.sqrt((median.clip(0) + 1) / squared(a, b).clip(1))

    def _extent(self, before: int, after: int) -> tuple[int, int]:
        """Follow a blend outwards from two of its frames, as long as it goes on in their direction."""
        progress = self.covariance[after] - self.covariance[before]
        least, reach = (
            LEAST_SLOPE * (progress[after] - progress[before]) / (after - before),
            REACH * self.rate,
        )
        middle, look = (before + after) / 2, max(1, (after - before) // 8)
        while (
            before >= look
            and middle - before + look < reach
            and progress[before] - progress[before - look] > least * look
        ):
            before -= 1
        while (
            after + look < len(progress)
            and after + look - middle < reach
            and progress[after + look] - progress[after] > least * look
        ):
            after += 1
        return int(before) + 1, int(after)
