"""A Transformer decoder (Vaswani et al., 2017) over any set of streams.

Every frame, clip, cell, region and segment of sound is one token of a memory that each layer attends to.
The backbones have encoded the video, so there is no encoder of its own.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.captioners.batch import START, Dims, Features, State, Videos, packed
from models.captioners.layers import FeatureInput, masked_mean, masked_softmax, zipf_bias
from models.captioners.transformer_spec import TransformerSpec
from models.captioners.word_level import WordCaptioner

FREQUENCIES = 4  # The position encoding has this many along each of time, height and width.


def positions(features: Features) -> Tensor:
    """Return each token's time and place, from 0 to 1: (video, sample, cell, 3)."""
    values, mask, boxes = features
    if boxes is not None:
        return functional.pad(boxes[:, :, None, :2], (1, 0), value=0.5)
    cell = torch.arange(values.shape[2] if values.ndim == 4 else 1).to(values)
    side = math.ceil(math.sqrt(len(cell)))
    time = (torch.arange(mask.shape[1]).to(values) + 0.5) / mask.sum(1, keepdim=True).clamp_min(1)
    axes = (time[..., None], (cell % side + 0.5) / side, (cell // side + 0.5) / side)
    return torch.stack(torch.broadcast_tensors(*axes), -1)


class StreamTokens(nn.Module):
    """Projects one stream's features to tokens of shape (video, sample, cell, width)."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(features, width)
        self.place = nn.Linear(3 * FREQUENCIES, width, bias=False)
        self.normalise = nn.LayerNorm(width)
        nn.init.normal_(self.place.weight, std=0.05)

    def forward(self, values: Tensor, positions: Tensor) -> Tensor:
        frequencies = torch.arange(1, FREQUENCIES + 1, device=positions.device)
        encodings = torch.cos(math.pi * positions[..., None] * frequencies)
        cells = values if values.ndim == 4 else values[:, :, None]
        return self.normalise(self.project(cells) + self.place(encodings.flatten(-2)))


@dataclass(frozen=True)
class PackedLayout:
    """The positions of packed words in a padded (caption, step) table. Only attention needs the padding."""

    cells: Tensor  # This is each word's index in the flattened table.
    captions: int
    steps: int

    def spread(self, words: Tensor, heads: int) -> Tensor:
        """Pad packed (word, width) values to (caption, head, step, width / heads)."""
        table = words.new_zeros(self.captions * self.steps, words.shape[1]).index_copy(0, self.cells, words)
        return table.view(self.captions, self.steps, heads, -1).transpose(1, 2)

    def pack(self, table: Tensor) -> Tensor:
        return table.transpose(1, 2).reshape(self.captions * self.steps, -1).index_select(0, self.cells)


def attend(query: Tensor, memory: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return softmax(Q K' / sqrt(d)) V, and the weights, of shape (caption, head, step, token)."""
    # Several samples of one video share its memory, so they are attended in one product.
    if query.shape[2] == 1 < len(query) and memory.stride(0) == 0:
        attended, weights = attend(query.transpose(0, 2), memory[:1], mask[:1])
        return attended.transpose(0, 2), weights.transpose(0, 2)
    keys, values = memory.chunk(2, 1)
    weights = masked_softmax(query @ keys.mT / math.sqrt(query.shape[-1]), mask[:, None, None])
    return weights @ values, weights


class DecoderLayer(nn.Module):
    """Self-attention, cross-attention and an MLP, each with pre-normalisation.

    Saved weights call them `recall`, `look` and `think`, and the output projections `recalled` and `seen`.
    """

    def __init__(self, spec: TransformerSpec) -> None:
        super().__init__()
        width, self.heads = spec.width, spec.heads
        self.recall = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width, bias=False))
        self.recalled = nn.Linear(width, width)
        self.memory = nn.Linear(width, 2 * width, bias=False)
        self.look = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.seen = nn.Linear(width, width)
        self.think = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )
        self.dropout = nn.Dropout(spec.dropout)

    def keys_and_values(self, tokens: Tensor) -> Tensor:
        """Project (video, token, width) to (video, 2 * heads, token, width / heads)."""
        return self.memory(tokens).unflatten(2, (2 * self.heads, -1)).transpose(1, 2).contiguous()

    def forward(
        self, words: Tensor, layout: PackedLayout, past: Tensor | None, memory: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the new hidden states, the keys and values of all words so far, and the cross-attention."""
        heads = self.heads
        query, new = layout.spread(self.recall(words), 3 * heads).split([heads, 2 * heads], 1)
        cache = new if past is None else torch.cat([past.to(new.dtype), new], 2)
        keys, values = cache.chunk(2, 1)
        attended = functional.scaled_dot_product_attention(query, keys, values, is_causal=past is None)
        words = words + self.dropout(self.recalled(layout.pack(attended)))

        attended, attention = attend(layout.spread(self.look(words), heads), memory, mask)
        words = words + self.dropout(self.seen(layout.pack(attended)))
        return words + self.dropout(self.think(words)), cache, attention


class Transformer(WordCaptioner):
    spec: TransformerSpec

    def __init__(self, spec: TransformerSpec, dims: Dims) -> None:
        super().__init__(spec, dims)
        widths = {name: dims.features[name] for name in spec.inputs()}
        self.inputs = nn.ModuleDict({n: FeatureInput(w, spec.feature_dropout) for n, w in widths.items()})
        self.tokens = nn.ModuleDict({n: StreamTokens(w, spec.width) for n, w in widths.items()})
        self.categories = nn.Parameter(torch.zeros(dims.categories, spec.width)) if spec.category else None
        self.embedding = nn.Embedding(dims.words, spec.width)
        self.position = nn.Embedding(spec.max_words + 1, spec.width)
        self.layers = nn.ModuleList(DecoderLayer(spec) for _ in range(spec.layers))
        self.dropout = nn.Dropout(spec.dropout)
        self.normalise = nn.LayerNorm(spec.width)
        self.word_bias = nn.Parameter(zipf_bias(dims.words))  # The output's weights are the embeddings.
        for table in (self.embedding, self.position):
            nn.init.normal_(table.weight, std=0.02)

    def encode(self, videos: Videos) -> State:
        tokens, masks, means, shapes = [], [], [], {}
        for name, project in self.tokens.items():
            features = videos.inputs[name]
            stream_tokens = project(self.inputs[name](features.values), positions(features))
            tokens.append(stream_tokens.flatten(1, 2))
            masks.append(features.mask.repeat_interleave(stream_tokens.shape[2], 1))
            means.append(masked_mean(tokens[-1], masks[-1]))
            shapes[f"{name}/cells"] = features.mask[..., None].expand(stream_tokens.shape[:3])
        # The pooled memory is added to every word, so that the video counts before attention has learned.
        pooled = torch.stack(means).mean(0)
        if self.categories is not None:
            pooled = pooled + self.category(videos) @ self.categories
        memory = torch.cat(tokens, 1)
        layers = {f"memory{n}": layer.keys_and_values(memory) for n, layer in enumerate(self.layers)}  # type: ignore[operator]
        return {"pooled": pooled, "mask": torch.cat(masks, 1), **layers, **shapes}

    def start(self, encoded: State) -> State:
        return {f"past{n}": encoded[f"memory{n}"][:, :, :0] for n in range(len(self.layers))}

    def decode(
        self, encoded: State, state: State, words: Tensor, layout: PackedLayout
    ) -> tuple[State, Tensor]:
        """Run packed embeddings through the layers. If `state` is empty, they are whole captions."""
        first = state["past0"].shape[2] if state else 0
        words = words + self.position((first + layout.cells % layout.steps).clamp_max(self.spec.max_words))
        pooled = encoded["pooled"].index_select(0, layout.cells // layout.steps)
        words = self.dropout(words * math.sqrt(self.spec.width) + pooled)
        pasts, attentions = {}, []
        for n, layer in enumerate(self.layers):
            words, pasts[f"past{n}"], attention = layer(
                words, layout, state.get(f"past{n}"), encoded[f"memory{n}"], encoded["mask"]
            )
            attentions.append(attention)
        return {"hidden": words, **pasts}, torch.cat(attentions, 1)

    def advance(self, encoded: State, state: State, word: Tensor) -> State:
        layout = PackedLayout(torch.arange(len(word), device=word.device), len(word), 1)
        state, attention = self.decode(encoded, state, word, layout)
        cells = {name: encoded[f"{name}/cells"].shape[1:] for name in self.tokens}
        by_stream = attention.mean((1, 2)).split([shape.numel() for shape in cells.values()], 1)
        for (name, shape), weights in zip(cells.items(), by_stream, strict=True):
            state[f"{name}_cell_attention"] = weights.unflatten(1, shape)
            state[f"{name}_attention"] = state[f"{name}_cell_attention"].sum(2)
        return state

    def unroll(self, encoded: State, words: Tensor, sampling: float = 0.0) -> State:
        """Run teacher forcing on all steps at once."""
        cells = packed(torch.arange(words.numel(), device=words.device).view_as(words), words)
        previous = functional.pad(words[:, :-1], (1, 0), value=START).flatten()[cells]
        state, _ = self.decode(encoded, {}, self.embedding(previous), PackedLayout(cells, *words.shape))
        return {"hidden": state["hidden"]}

    def predict(self, state: State) -> Tensor:
        hidden = self.normalise(state["hidden"])
        return functional.linear(hidden, self.embedding.weight, self.word_bias).log_softmax(-1)
