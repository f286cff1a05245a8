"""Corrects the timestamps of recordings that were joined or restarted, and those that repeat."""

import numpy as np

JOINABLE_FORMATS = ("mpegts", "mpeg", "flv", "matroska")
MAX_JUMP = 10.0  # In an MPEG stream, players treat a gap of more seconds than this as a new clock.
MAX_REORDERING = 32  # A decoder reorders at most this many frames.
SUBTICKS = 1000  # A tick is divided into this many, so that frames with one timestamp can be told apart.


def joins(pts: np.ndarray, is_key: np.ndarray, tick: float, file_format: str) -> np.ndarray:
    """Return the positions of the packets at which the clock restarts."""
    if file_format not in JOINABLE_FORMATS or len(pts) < 3:
        return np.zeros(0, int)
    steps = np.diff(pts)
    far = MAX_REORDERING * np.median(np.abs(steps))
    # No frame that is stored before a key frame is shown after it.
    is_join = (steps < -max(far, 1 / tick)) | ((steps < 0) & (is_key[1:] == 1))
    if file_format.startswith("mpeg"):
        is_join |= steps > max(far, MAX_JUMP / tick)
    return np.flatnonzero(is_join) + 1


def retimed(pts: np.ndarray, starts: np.ndarray) -> np.ndarray | None:
    """Return distinct timestamps in subticks, with each part after the one before. None if most repeat."""
    parts, end = [], 0
    for part in np.split(pts, starts):
        shown = np.unique(part)
        if 2 * len(shown) <= len(part):
            return None
        parts.append(part - shown[0] + end)
        end += int(shown[-1] - shown[0]) + (int(np.median(np.diff(shown))) if len(shown) > 1 else 1)
    joined = np.concatenate(parts) * SUBTICKS
    order = np.argsort(joined, kind="stable")
    places = np.arange(len(joined))
    joined[order] = np.maximum.accumulate(joined[order] - places) + places
    return joined
