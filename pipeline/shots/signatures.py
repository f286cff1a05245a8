"""A shot's signature, a tiny grey film of it, and the comparison that tells a copy from a likeness."""

import numpy as np

SIGNATURE_SIDE, SIGNATURE_SECONDS = 16, 0.25
MAX_SIGNATURE_FRAMES = 240  # Of a shot that is longer than a minute, only the start is compared.

# These were tuned on generated copies. Errors are root mean squares, in grey levels.
LEAST_OVERLAP = 0.5  # A copy shares this much of the shorter shot's time.
PHASES = 4  # A trim may fall anywhere between two frames of a signature.
# So small a difference is noise: throughout the shot, in its worst cell, and from one frame to the next.
STILL_ERROR, STILL_WORST_CELL, PASSING_ERROR = 2.5, 6.0, 0.45
# With motion, the difference may also be this share of the motion. For another take it is about 1.4.
MOTION_SHARE = 0.75
LEAST_CONTRAST = 2.0  # Blank shots are all alike, and no copies.


def frames_of(signature: bytes | np.ndarray) -> np.ndarray:
    return np.frombuffer(signature, np.uint8).reshape(-1, SIGNATURE_SIDE**2)


def are_copies(one: np.ndarray, other: np.ndarray) -> bool:
    """Return whether two signatures, as (frame, cell), show the same pictures at the same pace.

    Another take of a scene has nearly the same pictures, but they do not change in the same way.
    """
    short, long = sorted((one.astype(np.float32), other.astype(np.float32)), key=len)
    short, long = _aligned(short, long)
    centred = [frames - frames.mean() for frames in (short, long)]
    if min(frames.std() for frames in centred) < LEAST_CONTRAST:
        return False
    # A copy may have another range of levels.
    gain = np.clip(centred[0].std() / centred[1].std(), 0.8, 1.25)
    difference = centred[0] - gain * centred[1]
    lasting, passing = difference.mean(0), difference - difference.mean(0)
    motion = min(_rms(frames - frames.mean(0)) for frames in centred)
    is_same_scene = _rms(lasting) < STILL_ERROR + MOTION_SHARE * motion / 4
    is_same_scene &= np.abs(lasting).max() < STILL_WORST_CELL + motion
    return bool(is_same_scene and _rms(passing) < PASSING_ERROR + MOTION_SHARE * motion)


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values).mean()))


def _aligned(short: np.ndarray, long: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the overlapping frames of the two, at the shift in time at which they differ least."""
    # These are the long signature's frames at each phase between its own. Its ends are held for one frame.
    places = np.arange(-PHASES // 2, PHASES * len(long) - PHASES // 2 + 1) / PHASES
    before = np.floor(places).astype(int)
    share = (places - before)[:, None].astype(np.float32)
    between = (1 - share) * long[before.clip(0, len(long) - 1)] + share * long[
        (before + 1).clip(0, len(long) - 1)
    ]
    a, b = (frames - frames.mean(1, keepdims=True) for frames in (short, between))
    errors = np.square(a).sum(1)[:, None] + np.square(b).sum(1) - 2 * a @ b.T  # (short frame, place)
    shifts = np.arange(len(between)) - PHASES * np.arange(len(short))[:, None]
    counts = np.bincount((shifts - shifts.min()).ravel())
    means = np.bincount((shifts - shifts.min()).ravel(), errors.ravel()) / counts.clip(1)
    best = np.where(counts >= LEAST_OVERLAP * len(short), means, np.inf).argmin() + shifts.min()
    rows, columns = np.nonzero(shifts == best)
    return short[rows], between[columns]
