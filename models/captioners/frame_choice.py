"""Ways to choose a given number of frames without learning, which a picker has to beat."""

import zlib

import torch
from torch import Tensor

from models.captioners.batch import Features

K_MEANS_ROUNDS = 10


def random_picks(frames: Features, counts: Tensor) -> Tensor:
    """Random frames, seeded by each video's own features, so that the rest of its batch changes nothing."""
    picks = torch.zeros_like(frames.mask, device="cpu")
    for row, (values, mask, count) in enumerate(
        zip(frames.values, frames.mask, counts.tolist(), strict=True)
    ):
        generator = torch.Generator().manual_seed(zlib.crc32(values[0].float().cpu().numpy().tobytes()))
        picks[row, torch.randperm(int(mask.sum()), generator=generator)[:count]] = True
    return picks.to(frames.mask.device)


def even_picks(frames: Features, counts: Tensor) -> Tensor:
    """Return the middle frames of as many equal stretches as there are picks."""
    picks = torch.zeros_like(frames.mask)
    for row, (length, count) in enumerate(zip(frames.mask.sum(1).tolist(), counts.tolist(), strict=True)):
        picks[row, middles(length, count)] = True
    return picks


def middles(length: int, count: int) -> Tensor:
    return ((torch.arange(count) + 0.5) * length / count).long()


def random_subsets(mask: Tensor) -> Tensor:
    """Pick the first frame and a share of the others, as often between 1/4 and 1/2 as above 1/2."""
    share = mask.shape[1] ** -torch.rand(len(mask), 1, device=mask.device)
    kept = torch.rand(mask.shape, device=mask.device) < share
    kept[:, 0] = True
    return kept & mask


def k_means_picks(frames: Features, counts: Tensor) -> Tensor:
    """Return the frame nearest to the centre of each cluster of features."""
    picks = torch.zeros_like(frames.mask)
    for row, (values, mask, count) in enumerate(
        zip(frames.values, frames.mask, counts.tolist(), strict=True)
    ):
        points = values[mask].float()
        centres = points[middles(len(points), count)]
        for _ in range(K_MEANS_ROUNDS):
            members = (
                torch.cdist(points, centres).argmin(1) == torch.arange(count, device=points.device)[:, None]
            )
            sizes = members.sum(1, keepdim=True)
            centres = torch.where(sizes > 0, members.float() @ points / sizes.clamp_min(1), centres)
        for distances in torch.cdist(centres, points):
            picks[row, distances.masked_fill(picks[row, : len(points)], torch.inf).argmin()] = True
    return picks


BASELINES = {"random": random_picks, "even": even_picks, "k-means": k_means_picks}
