"""A moving average of the weights, which is free of the last batches' noise and so captions better."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class Average:
    def __init__(self, network: nn.Module, learning: Sequence[nn.Parameter], kept: dict[str, Tensor]) -> None:
        """`kept` is the average so far, if there is one. It is brought up to date in place."""
        chosen = set(learning)
        named = {name: weight.detach() for name, weight in network.named_parameters() if weight in chosen}
        for name, weight in named.items():
            kept[name] = kept.get(name, weight).to(weight.device, copy=True)
        self.weights, self.means = list(named.values()), [kept[name] for name in named]

    def update(self, step: int, span: float) -> None:
        """Over the last `span` steps; early on over the last quarter, lest the starting weights linger."""
        torch._foreach_lerp_(self.means, self.weights, 1 / max(1, min(span, step / 4)))

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """The network has the averaged weights meanwhile."""
        own = [weight.clone() for weight in self.weights]
        torch._foreach_copy_(self.weights, self.means)
        try:
            yield
        finally:
            torch._foreach_copy_(self.weights, own)
