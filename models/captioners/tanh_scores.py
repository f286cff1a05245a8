"""Additive attention's scores, v . tanh(key + query), for many keys at a time.

The tanh of every pair is far larger than a CPU's cache: 26 MB for each word of a batch of 14 x 14 grids, and
29 GB for MARN's memory at its paper's sizes. So it is computed a few queries at a time, is never stored, and
is computed again in the backward pass.

With tanh(k + q) = 1 - 2 s and s = e^-2q / (e^2k + e^-2q), a pair costs a sum and a division, not a tanh.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

CHUNK = {"cpu": 2**17, "other": 2**26}  # This many elements are computed at a time.
MAX_EXPONENT = 87  # Both exp(87) and exp(-87) still fit in float32.


class Keys(NamedTuple):
    """Keys of (row, key, width). One row serves all queries, or else each query has a row."""

    exponentials: Tensor
    gradient: Tensor  # Each use of the keys adds to this, which saves autograd a copy of them at each word.


def _exponentials(values: Tensor, factor: float) -> Tensor:
    values = values.to(torch.promote_types(values.dtype, torch.float32))
    return (factor * values).clamp_(-MAX_EXPONENT, MAX_EXPONENT).exp_()


class _Prepare(torch.autograd.Function):
    """Its backward pass runs after those of all the scores, and hands on the gradient that they added up."""

    @staticmethod
    def forward(ctx: Any, keys: Tensor, gradient: Tensor) -> Tensor:
        ctx.gradient = gradient
        ctx.set_materialize_grads(False)
        return _exponentials(keys, 2)

    @staticmethod
    def backward(ctx: Any, _: None) -> tuple[Tensor, None]:
        return ctx.gradient, None


def _chunks(keys: Tensor, queries: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Yield some rows of the queries and their s, (query, key, width), which the next chunk overwrites."""
    exponentials, keys = _exponentials(queries, -2)[:, None], keys.expand(len(queries), -1, -1)
    size = max(1, CHUNK.get(keys.device.type, CHUNK["other"]) // keys.shape[1:].numel())
    buffer = keys.new_empty(keys[:size].shape)
    for start in range(0, len(queries), size):
        rows = slice(start, start + size)
        chunk = exponentials[rows]
        sums = torch.add(keys[rows], chunk, out=buffer[: len(chunk)])
        yield rows, torch.div(chunk, sums, out=sums)


class _Scores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, exponentials: Tensor, gradient: Tensor, queries: Tensor, v: Tensor) -> Tensor:
        ctx.save_for_backward(exponentials, queries, v)
        ctx.gradient = gradient
        return v.sum() - 2 * torch.cat([s @ v for _, s in _chunks(exponentials, queries)])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, Tensor, Tensor]:
        exponentials, queries, v = ctx.saved_tensors
        grad_queries, grad_v, scale = torch.empty_like(queries), torch.zeros_like(v), 4 * v
        for rows, s in _chunks(exponentials, queries):
            grad_v += grad[rows].flatten() @ s.flatten(0, 1)
            slopes = s.addcmul_(s, s, value=-1).mul_(grad[rows, :, None])  # tanh's slope is 4 s (1 - s).
            grad_queries[rows] = slopes.sum(1)
            if len(exponentials) == 1:
                ctx.gradient.addcmul_(slopes.sum(0), scale)
            else:
                ctx.gradient[rows].addcmul_(slopes, scale)
        return None, None, scale * grad_queries, grad.sum() - 2 * grad_v


def prepare_keys(keys: Tensor) -> Keys:
    """Prepare keys for any number of calls of `tanh_scores`, which one backward pass may follow.

    If they need a gradient, their rows may be sliced afterwards, but not reordered or repeated.
    """
    shape = keys.shape if keys.requires_grad else len(keys)
    gradient = keys.new_zeros(shape, dtype=torch.promote_types(keys.dtype, torch.float32))
    return Keys(_Prepare.apply(keys, gradient), gradient)


def tanh_scores(keys: Keys, queries: Tensor, v: Tensor) -> Tensor:
    """Return the scores (query, key) of queries of (query, width), in v's precision."""
    with torch.autocast(v.device.type, enabled=False):
        return _Scores.apply(*keys, queries.to(v.dtype), v)
