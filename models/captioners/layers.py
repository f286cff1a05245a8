"""Layers that several papers share."""

import torch
from torch import Tensor, nn

from models.captioners.batch import PAD, START


def floored(deviation: Tensor) -> Tensor:
    """Return the standard deviation with a floor, so that dividing by it cannot blow up a quiet channel."""
    return deviation.clamp_min(0.25 * deviation.mean() + 1e-6)


class FeatureInput(nn.Module):
    """Standardises a backbone's features with the training split's statistics, and applies dropout."""

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def fit(self, mean: Tensor, deviation: Tensor) -> None:
        self.mean.copy_(mean)
        self.scale.copy_(1 / floored(deviation))

    def forward(self, values: Tensor) -> Tensor:
        # A sample's cells share one dropout mask. They are so alike that separate masks would hide nothing.
        shape = (*values.shape[:2], 1, -1) if values.ndim == 4 else (*values.shape[:2], -1)
        return (values - self.mean) * self.dropout(self.scale.expand(shape))


def masked_softmax(scores: Tensor, mask: Tensor | None) -> Tensor:
    return (scores if mask is None else scores.masked_fill(~mask, -torch.inf)).softmax(-1)


def weighted_sum(weights: Tensor, values: Tensor) -> Tensor:
    """Sum (batch, n, width) values with (batch, n) weights, giving (batch, width)."""
    return torch.bmm(weights[:, None].to(values.dtype), values).squeeze(1)


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return weighted_sum(mask / mask.sum(-1, keepdim=True).clamp_min(1), values)


class AdditiveAttention(nn.Module):
    """The softmax over x of w . tanh(W x + U h + b). Callers compute W x once for all words, with `key`."""

    def __init__(self, key_width: int, query_width: int, width: int) -> None:
        super().__init__()
        self.key = nn.Linear(key_width, width)
        self.query = nn.Linear(query_width, width, bias=False)
        self.score = nn.Linear(width, 1, bias=False)  # A bias would cancel in the softmax.

    def forward(self, keys: Tensor, query: Tensor, mask: Tensor | None = None) -> Tensor:
        scores = self.score((keys + self.query(query)[:, None]).tanh_()).squeeze(-1)  # (batch, n)
        return masked_softmax(scores, mask)


def zipf_bias(words: int) -> Tensor:
    """Return an output bias that follows Zipf's law, for a vocabulary that is sorted by frequency."""
    bias = -torch.arange(1, words + 1).log()
    bias[[PAD, START]] = -10
    return bias


def start_at_zipf(output: nn.Linear) -> None:
    output.bias.data = zipf_bias(output.out_features)


def word_embedding(words: int, width: int) -> nn.Embedding:
    embedding = nn.Embedding(words, width)
    nn.init.uniform_(embedding.weight, -0.1, 0.1)
    return embedding
