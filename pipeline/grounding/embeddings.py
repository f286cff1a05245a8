"""Unit vectors in the space that SigLIP's two towers share."""

import numpy as np


def unit(vectors: np.ndarray) -> np.ndarray:
    """Vectors of length 1. Padding stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def pooled(frames: np.ndarray) -> np.ndarray:
    """Return a shot's embedding, from its frames' vectors of (..., frame, width)."""
    return unit(unit(frames).sum(-2))
