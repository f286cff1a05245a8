"""The transitions between shots, from one pass over small frames and with some seconds of them in memory."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from pipeline.shots import blends, cuts
from pipeline.shots.blends import Blend, BlendFinder
from pipeline.shots.cuts import CutFinder

SIZE = (128, 72)  # The (width, height) that frames are compared at, whatever their shape.
WINDOW = 512  # This many frames are examined at a time.
MAX_MARGIN = 400  # It bounds the memory for footage of hundreds of frames a second.
MIXING_RATE = 15  # From this frame rate on, one frame between two cuts is a mix of two shots and not a shot.
OVERLAP = 0.3  # A blend that shares more of its frames with a better one is the same.
BLANK_CONTRAST, BLANK_SHARE = 5.5, 0.15  # A blank frame has less contrast, and less of that around it.

# In seconds.
LONG_BLANK, SLOWEST_FADE = 1.0, 2.5
SHORT_BLEND = 0.25  # The steps of a blend this short look like cuts.
SAFETY, SAFETY_SHARE = 0.07, 0.08  # The faint ends of a blend may be missed by this, and this share of it.


class Transition(NamedTuple):
    """All three are frames, and for a cut they are equal."""

    boundary: int  # The later shot starts here, which is the middle of a gradual transition.
    first: int  # The first mixed frame, and the first that is clean again.
    stop: int


def find_transitions(frames: Iterable[np.ndarray], times: np.ndarray, rate: float) -> list[Transition]:
    """Return the transitions in order. `times` has each frame's, in seconds."""
    margin = min(math.ceil(max(cuts.REACH, blends.REACH) * rate) + 1, MAX_MARGIN)
    found_cuts: list[int] = []
    found_blends: list[Blend] = []
    contrasts: list[float] = []
    for offset, window, first, stop in _windows(frames, margin):
        greys = np.stack([cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in window])
        cut_finder = CutFinder(window, greys, times[offset : offset + len(window)])
        found_cuts += [offset + cut for cut in cut_finder.cuts(first, stop)]
        blend_finder = BlendFinder(window, greys, rate)
        contrasts += blend_finder.contrasts[first:stop].tolist()
        for residual, middle, half, *extent in blend_finder.blends(first, stop):
            found_blends.append(Blend(residual, offset + middle, half, *(offset + end for end in extent)))
    transitions = _best_of(found_cuts, found_blends, len(contrasts), rate)
    return _with_whole_fades(transitions, np.array(contrasts), rate)


def _windows(frames: Iterable[np.ndarray], margin: int) -> Iterator[tuple[int, np.ndarray, int, int]]:
    """Yield overlapping stretches: the first frame's number, the frames, and the range of them to judge."""
    held: list[np.ndarray] = []
    offset = first = 0
    for frame in frames:
        if len(held) == first + WINDOW + margin:
            yield offset, np.stack(held), first, first + WINDOW
            dropped = max(first + WINDOW - margin, 0)
            del held[:dropped]
            offset, first = offset + dropped, first + WINDOW - dropped
        held.append(cv2.resize(frame, SIZE))
    yield offset, np.stack(held), first, len(held)


def _best_of(
    found_cuts: Sequence[int], found_blends: Sequence[Blend], frames: int, rate: float
) -> list[Transition]:
    """Non-maximum suppression: a blend counts if it overlaps no cut and no better blend."""
    is_cut, is_mixed = np.zeros(frames + 1, bool), np.zeros(frames + 1, bool)
    is_cut[[*found_cuts]] = True
    transitions = []
    for _, middle, half, first, stop in sorted(found_blends):
        core = slice(max(middle - half + 1, 0), middle + half + 1)
        is_short = stop - first <= SHORT_BLEND * rate
        if not middle or is_mixed[middle] or (is_cut[core].any() and not is_short):
            continue
        if is_mixed[core].mean() > OVERLAP:
            continue
        safety = 0 if is_short else round(SAFETY * rate + SAFETY_SHARE * (stop - first))
        transitions.append(Transition(middle, max(first - safety, 0), min(stop + safety, frames)))
        is_mixed[first : stop + 1] = True
        if is_short:
            is_cut[first : stop + 1] = False
    for cut in np.flatnonzero(is_cut).tolist():
        if rate >= MIXING_RATE and cut and is_cut[cut - 1]:
            transitions.append(transitions.pop()._replace(stop=cut))
        else:
            transitions.append(Transition(cut, cut, cut))
    return sorted(transitions)


def _with_whole_fades(transitions: list[Transition], contrasts: np.ndarray, rate: float) -> list[Transition]:
    """Make one transition of a fade out, a few blank frames and a fade in. A long blank stays a shot."""
    edges = np.flatnonzero(np.diff(contrasts < BLANK_CONTRAST, prepend=False, append=False))
    for blank_first, blank_stop in edges.reshape(-1, 2).tolist():
        first = blank_first - _ramp(contrasts[:blank_first][::-1], rate)
        stop = blank_stop + _ramp(contrasts[blank_stop:], rate)
        if (
            contrasts[blank_first:blank_stop].min()
            > BLANK_SHARE * contrasts[max(first - 1, 0) : stop + 1].max()
        ):
            continue  # It is only a dull picture.
        is_long = blank_stop - blank_first > LONG_BLANK * rate
        for start, end in [(first, blank_first), (blank_stop, stop)] if is_long else [(first, stop)]:
            if parts := [part for part in transitions if start <= part.boundary <= end]:
                boundary = (parts[0].boundary + parts[-1].boundary) // 2
                whole = Transition(boundary, min(start, parts[0].first), max(end, parts[-1].stop))
                transitions = sorted([*(other for other in transitions if other not in parts), whole])
    return transitions


def _ramp(contrasts: np.ndarray, rate: float) -> int:
    """Return for how many frames the contrast rises from a blank picture's, at the pace of a fade."""
    look = max(1, round(SAFETY * rate))
    contrasts = contrasts[: round(blends.REACH * rate) + look]
    is_rising = contrasts[look:] - contrasts[:-look] > contrasts[look:] * look / (SLOWEST_FADE * rate)
    length = int(np.append(is_rising, False).argmin())
    return length and length + look
