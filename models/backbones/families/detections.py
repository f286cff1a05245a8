"""The fixed-size output format of every detector."""

import torch
from torch import Tensor
from torch.nn import functional

MAX_REGIONS = 36


def top_detections(regions: Tensor, corners: Tensor, scores: Tensor, threshold: float) -> dict[str, Tensor]:
    """Return each frame's detections by descending score, with zeros for those below the threshold.

    `regions` is (batch, detection, width) and `scores` is (batch, detection). `corners` is (batch, detection,
    4), and holds the left, top, right and bottom as fractions of the frame.
    """
    top_left, bottom_right = corners.float().clamp(0, 1).split(2, dim=-1)
    layers = {
        "regions": regions.float(),
        "boxes": torch.cat([(top_left + bottom_right) / 2, bottom_right - top_left], dim=-1),
        "scores": scores.float()[..., None],
    }
    order = layers["scores"].argsort(dim=1, descending=True, stable=True)[:, :MAX_REGIONS]
    for name, values in layers.items():
        kept = values.masked_fill(scores[..., None] < threshold, 0).take_along_dim(order, dim=1)
        layers[name] = functional.pad(kept, (0, 0, 0, MAX_REGIONS - kept.shape[1]))
    return {**layers, "scores": layers["scores"].squeeze(-1)}
