"""Chooses the frames of a view, by arithmetic on frame times that is the same for every decoder."""

import math
from dataclasses import dataclass

import numpy as np

from pipeline.decoding.errors import Cause, DecodeError
from pipeline.decoding.views import View

# All of these are in seconds.
CLOCK_TICK = 1e-3  # Shots' times are written at this precision, and so are frame times in Matroska and FLV.
ROUNDING = 1e-7  # This keeps an instant on a frame's boundary from slipping into the frame before.
MIN_OVERLAP = 0.5  # A frame from before a cut is sampled if it stays on screen for longer than this.
PLAYBACK_OVERLAP = 0.05  # An exported clip keeps such a frame if it outlasts a frame of ordinary video.


def written_time(seconds: float) -> float:
    """Round a frame's time up to a millisecond, so that a player at that time shows this very frame."""
    return math.ceil((seconds - ROUNDING) * 1000) / 1000


@dataclass(frozen=True)
class Timeline:
    """The ascending times in seconds at which frames appear, and the time at which the last one ends."""

    times: np.ndarray
    end: float

    @property
    def duration(self) -> float:
        return self.end - float(self.times[0])

    def shown_at(self, instants: np.ndarray) -> np.ndarray:
        """Return the frame on screen at each instant; the first or the last outside the timeline."""
        return np.maximum(np.searchsorted(self.times, instants + ROUNDING, side="right") - 1, 0)

    def cut(
        self, start: float | None, end: float | None, min_overlap: float = MIN_OVERLAP
    ) -> tuple[int, "Timeline"]:
        """Return the number of the first frame between two times, and the timeline of that range.

        A time less than a millisecond after a frame's means that frame's, which undoes `written_time`.
        """
        start = 0.0 if start is None else max(start, 0.0)
        if not start < self.end:
            raise DecodeError(Cause.BAD_TIMES, f"it starts at {start:g} s in a video of {self.end:g} s")
        end = self.end if end is None else min(end, self.end)
        if not start < end:
            raise DecodeError(Cause.BAD_TIMES, f"it starts at {start:g} s and ends at {end:g} s")
        first, stop = np.searchsorted(self.times, np.array([start, end]) - CLOCK_TICK + ROUNDING).tolist()
        if first < stop:
            start = min(start, float(self.times[first]))
            end = min(end, float(self.times[stop])) if stop < len(self.times) else end
        if first == stop:  # No frame starts in the range.
            first = int(self.shown_at(np.array(start)))
        elif first > 0 and self.times[first] - start > min_overlap:
            first -= 1
        if stop == 0 and self.times[0] >= end:  # It ends before a video that starts late.
            return 0, Timeline(np.array([start]), end)
        return first, Timeline(np.maximum(self.times[first : max(stop, first + 1)], start), end)

    @property
    def is_constant_rate(self) -> bool:
        """Whether the frame rate is constant, apart from the rounding of timestamps."""
        if len(self.times) == 1:
            return False
        even, step = np.linspace(self.times[0], self.times[-1], len(self.times), retstep=True)
        return bool(np.abs(even - self.times).max() <= step / 4)

    def unrounded(self) -> "Timeline":
        """Return the timeline without timestamp rounding, so that every container is sampled alike."""
        if not self.is_constant_rate:
            return self
        even, step = np.linspace(self.times[0], self.times[-1], len(self.times), retstep=True)
        end = float(even[-1] + step)
        return Timeline(even, end if abs(end - self.end) < step / 4 else self.end)


def choose_frames(timeline: Timeline, view: View) -> np.ndarray:
    """Return frame numbers as (sample, clip frame), without padding: at least one sample, all distinct."""
    timeline = timeline.unrounded()
    if not (view.clip_stride or view.clip_rate):
        return _spread_clips(timeline, view)
    last_start = _last_start(timeline, view)
    instants = _instants_at_rate(timeline, view)
    if instants is not None:
        starts = np.unique(_starts_around(instants, timeline, view).clip(0, last_start))
    else:
        count = min(view.count, last_start + 1)
        instants = timeline.times[0] + (np.arange(count) + 0.5) * timeline.duration / count
        starts = _made_distinct(_starts_around(instants, timeline, view), last_start)
    steps = np.arange(view.clip_frames)
    if view.clip_rate:
        return timeline.shown_at(timeline.times[starts, None] + steps / view.clip_rate)
    return np.minimum(starts[:, None] + steps * view.clip_stride, len(timeline.times) - 1)


def _spread_clips(timeline: Timeline, view: View) -> np.ndarray:
    """Cut the video into equal parts, one for each clip, and space a clip's frames evenly over its part."""
    at_rate = _instants_at_rate(timeline, view)
    count = min(
        view.count if at_rate is None else len(at_rate), max(1, len(timeline.times) // view.clip_frames)
    )
    shares = (np.arange(count * view.clip_frames) + 0.5) / (count * view.clip_frames)
    return timeline.shown_at(timeline.times[0] + shares * timeline.duration).reshape(count, -1)


def _instants_at_rate(timeline: Timeline, view: View) -> np.ndarray | None:
    """Return the middle of each period of the view's rate, or None if even spacing applies instead."""
    if not view.rate:
        return None
    periods = int(np.ceil((timeline.duration - ROUNDING) * view.rate - 0.5))
    if periods > view.count:
        return None
    if periods < 1:
        return np.array([timeline.times[0] + timeline.duration / 2])
    return timeline.times[0] + (np.arange(periods) + 0.5) / view.rate


def _last_start(timeline: Timeline, view: View) -> int:
    """Return the last frame from which a whole clip fits, or the first if none does."""
    if view.clip_rate:
        latest = timeline.end - (view.clip_frames - 1) / view.clip_rate
        return max(int(np.searchsorted(timeline.times, latest - ROUNDING)) - 1, 0)
    return max(len(timeline.times) - 1 - (view.clip_frames - 1) * view.clip_stride, 0)


def _starts_around(instants: np.ndarray, timeline: Timeline, view: View) -> np.ndarray:
    """Return the first frames of clips that are centred on the instants."""
    if view.clip_rate:
        return timeline.shown_at(instants - (view.clip_frames // 2) / view.clip_rate)
    return timeline.shown_at(instants) - (view.clip_frames // 2) * view.clip_stride


def _made_distinct(starts: np.ndarray, last: int) -> np.ndarray:
    """Make starts strictly ascending in [0, last]. Clips at either end or a long-held frame repeat some."""
    order = np.arange(len(starts))
    slack = np.maximum.accumulate(starts - order)
    return slack.clip(0, last - order[-1]) + order
