"""Token merging (Bolya et al., 2023): similar patches pass through the later blocks as one token.

As in Bolya and Hoffman's version for diffusion models, one patch of each 2 x 2 square is a destination, so
that no part of the picture goes without a token, and the merging is undone at the end.
"""

import torch
from torch import Tensor
from torch.nn import functional


def assign_tokens(patches: Tensor, side: int, share: float) -> Tensor:
    """Return a matrix (batch, patch, token) whose ones mark each patch's token.

    `patches` is (batch, side * side, width). That `share` of them which are most like a destination join it.
    """
    is_destination = [row % 2 == column % 2 == 0 for row in range(side) for column in range(side)]
    destinations = [number for number, chosen in enumerate(is_destination) if chosen]
    sources = [number for number, chosen in enumerate(is_destination) if not chosen]
    count = max(side * side - round(share * side * side), len(destinations))

    directions = functional.normalize(patches, dim=2)
    similarity, token = (directions[:, sources] @ directions[:, destinations].transpose(1, 2)).max(2)
    numbers = torch.arange(count, device=patches.device).expand(len(patches), -1)
    if unmerged := count - len(destinations):  # The least similar sources get tokens of their own.
        token = token.scatter(1, similarity.topk(unmerged, largest=False).indices, numbers[:, -unmerged:])
    token = torch.cat([numbers[:, : len(destinations)], token], 1)
    in_grid_order = sorted(range(side * side), key=[*destinations, *sources].__getitem__)
    return (token[:, in_grid_order, None] == numbers[:, None]).to(patches.dtype)


def merge(patches: Tensor, assignment: Tensor) -> Tensor:
    """Return each token as the mean of its patches."""
    return assignment.transpose(1, 2) @ patches / assignment.sum(1)[..., None]


def unmerge(tokens: Tensor, assignment: Tensor) -> Tensor:
    """Return a copy of its token for each patch."""
    return assignment @ tokens
