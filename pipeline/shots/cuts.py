"""Finds cuts, where the structure of the picture changes more than it does from one picture to the next.

Structure does not depend on brightness, contrast or colour, and leaves out black bars. A picture is compared
with the last different one, however many frames repeat it. The constants were fitted to generated joins.
"""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from pipeline.shots.bars import within_bars

# In seconds.
FLASH = 0.17  # A picture that comes back within this time was not cut.
NEAR, FAR = 0.7, 2.0  # A change is isolated with no other this near, and is compared with none further away.
SLIDE = 1.2  # A slide stays for at least this long.
REACH = FAR + NEAR

LEAST_STEP, REPEAT_SHARE = (
    0.01,
    0.15,
)  # A smaller step, by itself or beside those around it, repeats a picture.
# A step is examined if it is sure, or PEAK times one beside it. One that is not large can only be a slide.
LARGE_STEP, SURE_STEP, PEAK = 0.1, 0.5, 1.5
# A logistic regression on a change's detail and layout, and on the median of its neighbours'.
WEIGHTS, NEIGHBOUR_WEIGHTS, BIAS = np.array([10.0, 16.0]), np.array([-15.0, -10.0]), -6.5
UNRELATED_DETAIL, UNRELATED_LAYOUT, UNRELATED_COLOURS = 0.65, 0.5, 0.4
SLIDE_DETAIL, SLIDE_STILLNESS, SLIDE_PAPER, SLIDE_AREA = 0.08, 0.04, 0.5, 0.008
STAYS, LEAST_CHANNEL_CONTRAST = 0.4, 2  # A colour stays if it has less than this share of the change.
COMES_BACK = 0.6  # Across a flash, the change is less than this share of that at the flash.


class Change(NamedTuple):
    """How two frames differ, each way from 0 to about 1."""

    detail: (
        float  # The share of edges that are gone, in the frame that keeps more. What is added is no change.
    )
    layout: float  # 1 - the correlation of the two, when they are very small.


def _detail(grey: np.ndarray) -> np.ndarray:
    """Return the difference of each pixel from its surroundings, divided by the local contrast."""
    pixels = grey.astype(np.float32)
    detail = cv2.GaussianBlur(pixels, (0, 0), 0.6) - cv2.blur(pixels, (7, 7))
    contrast = np.sqrt(cv2.blur(detail * detail, (11, 11)).clip(0))
    return detail / (contrast + contrast.mean() / 4 + 1)


def _lost(detail: np.ndarray, other: np.ndarray) -> float:
    energy = detail * detail
    # With the constant, a blank frame has lost all its detail rather than none.
    blank = 0.002 * energy.size
    return float(
        (energy[detail * other < energy / 2].sum() + blank * (energy.sum() < blank)) / (energy.sum() + blank)
    )


def _change(first: np.ndarray, second: np.ndarray) -> Change:
    picture = within_bars(np.maximum(first, second))
    details = [_detail(frame[picture]) for frame in (first, second)]
    small = [
        cv2.resize(frame[picture], (16, 9), interpolation=cv2.INTER_AREA).ravel() for frame in (first, second)
    ]
    covariance = np.cov(small, bias=True) + 1
    layout = 1 - covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])
    return Change(min(_lost(*details), _lost(*details[::-1])), float(layout))


class CutFinder:
    """Judges the frames of one stretch of a video. A frame's change is that from the frame before it."""

    def __init__(self, frames: np.ndarray, greys: np.ndarray, times: np.ndarray) -> None:
        self.frames, self.greys, self.times = frames, greys, times
        self.between = cache(lambda first, second: _change(greys[first], greys[second]))
        # A step is the mean difference of two frames, as a share of their contrast. It is quick to measure.
        contrasts = np.array([cv2.meanStdDev(grey)[1].item() for grey in greys])
        differences = [
            cv2.norm(*pair, cv2.NORM_L1) / greys[0].size for pair in zip(greys, greys[1:], strict=False)
        ]
        self.steps = np.r_[0, differences / (np.maximum(contrasts[:-1], contrasts[1:]) + 2)]

    def cuts(self, first: int, stop: int) -> list[int]:
        """Return the frames between two that start a shot."""
        beside = np.minimum(np.r_[0, self.steps[:-1]], np.r_[self.steps[1:], 0])
        is_peak = (self.steps > SURE_STEP) | (self.steps > np.maximum(PEAK * beside, LEAST_STEP))
        numbers = first + np.flatnonzero(is_peak[first:stop])
        return [number for number in numbers.tolist() if self._is_cut(number)]

    def _around(self, number: int, seconds: float) -> np.ndarray:
        first, stop = self.times.searchsorted(self.times[number] + np.array([-seconds, seconds]))
        return np.r_[first:number, number + 1 : stop]

    def _is_cut(self, number: int) -> bool:
        step = self.steps[number]
        if step < LARGE_STEP:
            return self._is_new_slide(number)
        change = self.between(number - 1, number)
        is_large = self._is_unrelated(number) or self._stands_out(number, change)
        if not (is_large or self._is_new_slide(number)):
            return False
        return not (self._comes_back(number, change) or (is_large and self._is_relit(number, change)))

    def _new_pictures(self, number: int, seconds: float) -> np.ndarray:
        """Return the frames around one that do not repeat a picture."""
        near = np.sort(self.steps[self._around(number, NEAR)])
        usual = near[-3] if len(near) > 2 else 0  # The two largest steps may be cuts.
        around = self._around(number, seconds)
        return around[self.steps[around] > max(LEAST_STEP, REPEAT_SHARE * usual)]

    def _is_unrelated(self, number: int) -> bool:
        """Return whether two pictures have nothing in common, whatever happens around them."""
        change = self.between(number - 1, number)
        if change.detail < UNRELATED_DETAIL or change.layout < UNRELATED_LAYOUT:
            return False
        picture = within_bars(np.maximum(self.greys[number - 1], self.greys[number]))
        pair = self.frames[number - 1 : number + 1]
        colours = [cv2.calcHist([frame[picture]], [0, 1, 2], None, [6] * 3, [0, 256] * 3) for frame in pair]
        has_other_colours = (
            cv2.compareHist(colours[0], colours[1], cv2.HISTCMP_BHATTACHARYYA) > UNRELATED_COLOURS
        )
        return has_other_colours or not len(self._new_pictures(number, NEAR))

    def _stands_out(self, number: int, change: Change) -> bool:
        if WEIGHTS @ change + BIAS <= 0:
            return False
        others = self._new_pictures(number, FAR)
        nearest = [*others[others < number][-2:], *others[others > number][:2]]
        motion = [self.between(other - 1, other) for other in nearest if not self._is_unrelated(other)]
        usual = np.median(motion, 0) if len(motion) > 1 else np.zeros(2)
        return bool(WEIGHTS @ change + NEIGHBOUR_WEIGHTS @ usual + BIAS > 0)

    def _is_new_slide(self, number: int) -> bool:
        """Return whether the text changes on a plain picture that is still before and after."""
        around = self._around(number, SLIDE)
        if not len(around) or self.steps[around].max() > self.steps[number] / 2:
            return not len(around) and self._has_other_text(number)
        before, after = min(around[0], number - 1), max(around[-1], number)
        still = (self.between(before, number - 1), self.between(number, after))
        return self._has_other_text(number) and all(change.detail < SLIDE_STILLNESS for change in still)

    def _has_other_text(self, number: int) -> bool:
        before, after = self.greys[number - 1 : number + 1]
        is_plain = (np.abs(cv2.Laplacian(after, cv2.CV_16S)) <= 4).mean() > SLIDE_PAPER
        is_wide = (cv2.absdiff(before, after) > before.std() / 2).mean() > SLIDE_AREA
        return bool(is_plain and is_wide and self.between(number - 1, number).detail > SLIDE_DETAIL)

    def _is_relit(self, number: int, change: Change) -> bool:
        """Return whether one colour of the picture stays, as it does when only the light changes."""
        channels = (
            np.ascontiguousarray(self.frames[number - 1 : number + 1, ..., colour]) for colour in range(3)
        )
        lit = (pair for pair in channels if pair.std((1, 2)).min() > LEAST_CHANNEL_CONTRAST)
        return any(WEIGHTS @ _change(*pair) < STAYS * (WEIGHTS @ change) for pair in lit)

    def _comes_back(self, number: int, change: Change) -> bool:
        """Return whether the picture on one side of a change is soon seen on the other, as around a flash."""
        around = self._around(number, FLASH + 1e-3)
        pairs = [(number - 1, other) if other > number else (other - 1, number) for other in around if other]
        return any(WEIGHTS @ self.between(*pair) < COMES_BACK * (WEIGHTS @ change) for pair in pairs)
