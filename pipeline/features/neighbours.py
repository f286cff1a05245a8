"""Exact nearest-neighbour search by inner product."""

from collections.abc import Iterable

import numpy as np


def nearest_neighbours(
    queries: np.ndarray, known: Iterable[np.ndarray], count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the similarities and indices of the nearest known vectors, each as (query, count).

    The known vectors come in blocks, so that they need not all be in memory. The earliest of equals wins.
    """
    best, indices, seen = queries[:, :0], np.empty((len(queries), 0), int), 0
    for block in known:
        best = np.hstack([best, queries @ block.T])
        indices = np.hstack([indices, np.tile(seen + np.arange(len(block)), (len(queries), 1))])
        order = np.argsort(-best, axis=1, kind="stable")[:, :count]
        best, indices = np.take_along_axis(best, order, 1), np.take_along_axis(indices, order, 1)
        seen += len(block)
    return best, indices
