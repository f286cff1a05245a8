"""Shot boundaries, from one pass over small frames and with a few seconds of them in memory.

PySceneDetect proposes the cuts. In the middle of a dissolve or a fade, a frame is the mean of an earlier and
a later one, and has less detail than they have; a pan keeps its detail. Neither a cut nor such a blend counts
if the picture comes back, as it does after a flash.

The thresholds were tuned on generated joins of clips and of pans over photographs.
"""

from collections.abc import Iterable, Iterator
from itertools import product

import cv2
import numpy as np
from scenedetect import AdaptiveDetector, FrameTimecode

FINE, COARSE = (80, 45), (32, 18)  # The (width, height) of the two sizes that frames are compared at.
FINE_CENTRE, COARSE_CENTRE = np.s_[7:-7, 5:-5], np.s_[3:-3, 2:-2]  # This crops bars, logos and tickers.

CUT_CONTENT = 12  # The least change of hue, saturation and value that PySceneDetect proposes.
CUT_CHANGE, BLEND_CHANGE = 0.25, 0.4  # The least 1 - correlation of the pictures before and after.
MAX_RESIDUAL = 0.34  # A blend's largest `_residual`. Across a cut, the residual is 0.5.
MAX_DETAIL = 0.85  # A blend's largest share of its ends' squared gradient. An even mix has 0.5.
BLANK = 30  # The variance below which a frame is of one colour.

# In seconds.
HALF_LENGTHS = np.array([1, 2, 3, 5, 8, 12, 18, 27]) / 30  # of the dissolves that are looked for
FLASH = 0.17
FADES, DIM = 1.5, 0.33  # The longest fade out and in, and the longest part of it that is not blank.

WINDOW = 256  # This many frames are examined at a time.


def find_boundaries(frames: Iterable[np.ndarray], rate: float) -> list[int]:
    """Return the number of each later shot's first frame. A gradual transition is cut in its middle."""
    halves = np.unique(np.maximum(1, (HALF_LENGTHS * rate).round().astype(int)))
    flash = max(1, round(FLASH * rate))
    margin = halves[-1] + flash
    detector = AdaptiveDetector(min_scene_len=2, min_content_val=CUT_CONTENT)  # A cut may have a mixed frame.
    proposed: list[int] = []

    def vectors() -> Iterator[np.ndarray]:
        for number, frame in enumerate(frames):
            small = cv2.resize(frame, FINE, interpolation=cv2.INTER_AREA)
            cuts = detector.process_frame(FrameTimecode(number, 1.0), cv2.cvtColor(small, cv2.COLOR_RGB2BGR))
            proposed.extend(cut.frame_num for cut in cuts)
            coarse = cv2.resize(frame, COARSE, interpolation=cv2.INTER_AREA)[COARSE_CENTRE].astype(np.float32)
            yield np.append(_detail(small), coarse - coarse.mean((0, 1)))

    is_blank: list[bool] = []
    has_changed: list[bool] = []
    blends: list[tuple[float, int, int]] = []  # The residual, the middle frame and half the length.
    for window in _windows(vectors(), margin):
        first, middles = len(is_blank), np.arange(margin, len(window) - margin)
        detail, pixels = window[:, 0], window[:, 1:]
        covariance = pixels @ pixels.T / pixels.shape[1]  # (frame, frame)
        is_blank += (covariance.diagonal()[middles] < BLANK).tolist()
        has_changed += (_change(covariance, middles - 1, middles, flash) > CUT_CHANGE).tolist()
        for half in halves.tolist():
            before, after = middles - half, middles + half
            residual = _residual(covariance, before, middles, after)
            is_faint = detail[middles] < MAX_DETAIL * (detail[before] + detail[after]) / 2
            is_changed = _change(covariance, before, after, flash) > BLEND_CHANGE
            found = np.flatnonzero((residual < MAX_RESIDUAL) & is_faint & is_changed).tolist()
            blends += [(residual[index], first + index, half) for index in found]

    cuts = [cut for cut in proposed if has_changed[cut]]
    return _join_fades(_with_best_blends(cuts, blends, len(is_blank)), np.array(is_blank), rate)


def _detail(small: np.ndarray) -> np.floating:
    grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)[FINE_CENTRE].astype(np.float32)
    return 1 + np.square(np.diff(grey, axis=0)).mean() + np.square(np.diff(grey, axis=1)).mean()


def _windows(vectors: Iterator[np.ndarray], margin: int) -> Iterator[np.ndarray]:
    """Yield stretches of frames with a margin at each end, in which the first and the last frame repeat."""
    held = [next(vectors)] * (margin + 1)
    for vector in vectors:
        if len(held) == WINDOW + 2 * margin:
            yield np.stack(held)
            del held[:WINDOW]
        held.append(vector)
    yield np.stack(held + held[-1:] * margin)


def _change(covariance: np.ndarray, before: np.ndarray, after: np.ndarray, reach: int) -> np.ndarray:
    """1 - the highest correlation of the `reach` frames up to `before` with those from `after` on."""
    deviation = np.sqrt(covariance.diagonal() + BLANK)
    pairs = ((before - back, after + on) for back, on in product(range(reach), repeat=2))
    return 1 - np.max([covariance[a, b] / (deviation[a] * deviation[b]) for a, b in pairs], axis=0)


def _residual(covariance: np.ndarray, a: np.ndarray, middle: np.ndarray, b: np.ndarray) -> np.ndarray:
    """|middle - (a + b) / 2| / |a - b|, by the length of a triangle's median."""

    def squared(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return covariance[one, one] + covariance[other, other] - 2 * covariance[one, other]

    median = (squared(a, middle) + squared(middle, b)) / 2 - squared(a, b) / 4
    # Two blank frames are unrelated by their correlation, but there is no transition between them.
    return np.sqrt((median.clip(0) + 1) / squared(a, b).clip(1))


def _with_best_blends(cuts: list[int], blends: list[tuple[float, int, int]], frames: int) -> list[int]:
    """Non-maximum suppression: a blend counts if it overlaps no cut and no better blend."""
    boundaries, is_taken = list(cuts), np.zeros(frames, bool)
    is_taken[cuts] = True
    for _, middle, half in sorted(blends):
        span = slice(max(middle - half + 1, 0), middle + half + 1)
        if middle and not is_taken[span].any():
            boundaries.append(middle)
            is_taken[span] = True
    return sorted(boundaries)


def _join_fades(boundaries: list[int], is_blank: np.ndarray, rate: float) -> list[int]:
    """Make one boundary of a fade out and the fade in that follows it."""
    joined: list[int] = []
    for boundary in boundaries:
        between = is_blank[joined[-1] : boundary] if joined else is_blank[:0]
        if between.any() and len(between) <= FADES * rate and (~between).sum() <= DIM * rate:
            joined[-1] = (joined[-1] + boundary) // 2
        else:
            joined.append(boundary)
    return joined
