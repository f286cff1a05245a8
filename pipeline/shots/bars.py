"""Finds the black bars around a picture."""

import numpy as np

BLACK_LEVEL = 24
LIT_SHARE = 0.25  # A bar ends in a straight edge, of which at least this much is lit. A dark scene has none.
LARGEST_BAR = 0.4  # This is a share of the side. Upright video in a wide frame has bars of 0.34.


def bar_widths(brightest: np.ndarray) -> tuple[int, int]:
    """Return the rows of the bars above and below, and the columns of those at the sides.

    `brightest` has each pixel's highest grey level in some frames. Bars are equal on opposite sides.
    """
    is_lit = brightest > BLACK_LEVEL
    rows = _bar_width(is_lit)
    return rows, _bar_width(is_lit[rows : len(is_lit) - rows].T)


def _bar_width(is_lit: np.ndarray) -> int:
    shares = is_lit.mean(1)
    lit = np.flatnonzero(shares)
    if not len(lit):
        return 0
    width = int(min(lit[0], len(shares) - 1 - lit[-1]))
    inside = shares[width : len(shares) - width]
    margin = 2 + len(shares) // 100  # Scaling and compression blur an edge.
    has_edges = max(inside[:margin].max(), inside[-margin:].max()) >= LIT_SHARE * shares.max()
    return width if has_edges and width <= LARGEST_BAR * len(shares) else 0


def within_bars(brightest: np.ndarray) -> tuple[slice, slice]:
    """Return the rows and the columns of the picture, without the line that it shares with each bar."""
    rows, columns = (width and width + 1 for width in bar_widths(brightest))
    return slice(rows, brightest.shape[0] - rows), slice(columns, brightest.shape[1] - columns)
