"""The motion between two small frames, and the sharpness of one."""

import cv2
import numpy as np

from pipeline.shots.bars import within_bars

FLOW_SIDE = 80  # The long side of the frames that flow is measured on.
MATCH, LEAST_MATCHED = (
    0.8,
    0.05,
)  # Flow counts where the frames then correlate this well, if that is this share.
BLUR_PIXELS = 9


def _pattern(grey: np.ndarray) -> np.ndarray:
    """Return a frame without its brightness, its contrast and most of its grain."""
    pixels = cv2.GaussianBlur(grey, (0, 0), 0.8)
    pattern = cv2.subtract(pixels, cv2.blur(pixels, (15, 15)))
    return pattern / (pattern.std() + 0.1)


def displacement(first: np.ndarray, second: np.ndarray) -> float:
    """Return how far the picture moves between two grey frames on average, as a share of their width.

    This is optical flow, over the parts that it can follow. Grain and flicker cannot be followed.
    """
    picture = within_bars(np.maximum(first, second))
    scale = FLOW_SIDE / max(first[picture].shape)
    size = [max(32, round(side * scale)) for side in first[picture].shape[::-1]]
    before, after = (
        _pattern(cv2.resize(grey[picture].astype(np.float32), size, interpolation=cv2.INTER_AREA))
        for grey in (first, second)
    )
    # The flow starts from the shift of the whole picture, so that it can follow a fast pan.
    shift, response = cv2.phaseCorrelate(
        before.copy(), after.copy(), cv2.createHanningWindow(size, cv2.CV_32F)
    )
    grid = np.dstack(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in size)))
    pan = np.round(shift if response > 0.1 else (0, 0)).astype(np.float32)
    shifted = cv2.remap(after, grid + pan, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT)
    flow_finder = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    flow_finder.setFinestScale(0)
    flow_finder.setPatchSize(12)
    flow_finder.setPatchStride(8)
    as_bytes = [cv2.convertScaleAbs((pattern + 3).clip(0), alpha=42) for pattern in (before, shifted)]
    flow = pan + flow_finder.calc(as_bytes[0], as_bytes[1], np.zeros_like(grid))

    followed = cv2.remap(after, grid + flow, None, cv2.INTER_LINEAR)
    both, one, other = (
        cv2.blur(a * b, (13, 13)) for a, b in ((before, followed), (before, before), (followed, followed))
    )
    is_matched = both > MATCH * np.sqrt(np.abs(one * other)) + 0.005
    if is_matched.mean() < LEAST_MATCHED:
        return 0.0
    height, width = first[picture].shape
    pixels = np.linalg.norm(flow[is_matched] * (width / size[0], height / size[1]), axis=1)
    return float(pixels.mean() / first.shape[1])


def sharpness(grey: np.ndarray) -> float:
    """Return the share of a frame's steps between pixels that a blur removes, from 0 to 1.

    A blurred picture loses little, whatever its contrast.
    """
    pixels, shares = grey[within_bars(grey)].astype(np.float32), []
    for axis, kernel in enumerate([(1, BLUR_PIXELS), (BLUR_PIXELS, 1)]):
        steps, blurred = (np.diff(picture, axis=axis) for picture in (pixels, cv2.blur(pixels, kernel)))
        shares.append(1 - (np.linalg.norm(blurred) + 1) / (np.linalg.norm(steps) + 1))
    return float(min(shares))
