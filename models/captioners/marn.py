"""MARN: Memory-Attended Recurrent Network for Video Captioning. Pei et al., CVPR 2019.

An attention decoder writes from the current video. A second decoder scores each word against a memory
of all the training videos whose captions contain it, and the two distributions are mixed.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.captioners.batch import Dims, State, Videos, WordBatch, caption_index, packed, take
from models.captioners.cells import GruCell, LstmCell
from models.captioners.layers import (
    AdditiveAttention,
    FeatureInput,
    start_at_zipf,
    weighted_sum,
    word_embedding,
)
from models.captioners.paper_specs import MarnSpec
from models.captioners.tanh_scores import prepare_keys, tanh_scores
from models.captioners.word_level import WordCaptioner, word_loss


class WordMemory(nn.Module):
    """The memory of each word: its visual context g, its embedding e and its videos' categories u."""

    context: Tensor
    embedding: Tensor
    category: Tensor

    def __init__(self, spec: MarnSpec, dims: Dims) -> None:
        super().__init__()
        self.register_buffer("context", torch.zeros(dims.words, spec.embedding))
        self.register_buffer("embedding", torch.zeros(dims.words, spec.embedding))
        self.register_buffer("category", torch.zeros(dims.words, dims.categories))


class MemoryDecoder(nn.Module):
    """q[t,i] = v . tanh(W_c c[t] + W_e1 e[t-1] + W_h h[t-1] + b  +  W_g g[i] + W_e2 e[i] + W_u u[i])."""

    def __init__(self, spec: MarnSpec, dims: Dims, query_width: int) -> None:
        super().__init__()
        widths = {
            "context": spec.embedding * spec.memory_context,
            "embedding": spec.embedding * spec.memory_embedding,
            "category": dims.categories * spec.memory_category,
        }
        self.step = nn.Linear(query_width, spec.memory_width)
        self.parts = nn.ModuleDict(
            {part: nn.Linear(width, spec.memory_width, bias=False) for part, width in widths.items() if width}
        )
        # v starts large, because the logits can span no more than twice the sum of its absolute values.
        self.v = nn.Parameter(torch.randn(spec.memory_width) * 4 / spec.memory_width**0.5)

    def forward(self, query: Tensor, memory: WordMemory) -> Tensor:
        words = self.v.new_zeros(len(memory.context), len(self.v))
        for part, layer in self.parts.items():
            words = words + layer(getattr(memory, part))
        return tanh_scores(prepare_keys(words[None]), self.step(query), self.v).log_softmax(-1)


class Marn(WordCaptioner):
    spec: MarnSpec
    mix: Tensor  # This is lambda, the weight of the memory decoder.

    def __init__(self, spec: MarnSpec, dims: Dims) -> None:
        super().__init__(spec, dims)
        widths = {stream: dims.features[stream] for stream in spec.inputs()}
        input_width = (len(widths) + 1) * spec.embedding  # [c[t]; e[t-1]]
        self.inputs = nn.ModuleDict(
            {s: FeatureInput(width, spec.feature_dropout) for s, width in widths.items()}
        )
        self.project = nn.ModuleDict({s: nn.Linear(width, spec.embedding) for s, width in widths.items()})
        self.normalise = nn.ModuleDict(
            {stream: nn.LayerNorm(spec.embedding) if spec.normalise else nn.Identity() for stream in widths}
        )
        self.attention = AdditiveAttention(
            spec.embedding, spec.width, spec.attention_width
        )  # Streams share it.
        self.embedding = word_embedding(dims.words, spec.embedding)
        self.cell = {"gru": GruCell, "lstm": LstmCell}[spec.cell](input_width, spec.width)
        self.dropout = nn.Dropout(spec.dropout)
        self.output = nn.Linear(spec.width, dims.words)
        if spec.zipf_start:
            start_at_zipf(self.output)
        self.memory = WordMemory(spec, dims)
        self.memory_decoder = MemoryDecoder(spec, dims, input_width + spec.width)
        self.register_buffer("mix", torch.tensor(0.0))

    def encode(self, videos: Videos) -> State:
        encoded: State = {}
        for stream, project in self.project.items():
            values, mask, _ = videos.inputs[stream]
            features = self.normalise[stream](project(self.inputs[stream](values)))  # f' or v'
            encoded[stream], encoded[f"{stream}_mask"] = features, mask
            encoded[f"{stream}_keys"] = self.attention.key(features)
        return encoded

    def start(self, encoded: State) -> State:
        zeros = encoded["2d"].new_zeros(len(encoded["2d"]), self.spec.width)
        return {"hidden": zeros, "cell": zeros} if self.spec.cell == "lstm" else {"hidden": zeros}

    def advance(self, encoded: State, state: State, word: Tensor) -> State:
        previous, new = state["hidden"], {}
        for stream in self.project:
            keys, mask = encoded[f"{stream}_keys"], encoded[f"{stream}_mask"]
            new[f"{stream}_attention"] = self.attention(keys, previous, mask)
        contexts = [weighted_sum(new[f"{stream}_attention"], encoded[stream]) for stream in self.project]
        new["input"], new["previous_hidden"] = torch.cat([*contexts, word], 1), previous
        if self.spec.cell == "lstm":
            new["hidden"], new["cell"] = self.cell(new["input"], (previous, state["cell"]))
        else:
            new["hidden"] = self.cell(new["input"], previous)
        return new

    def base_log_probs(self, state: State) -> Tensor:
        return self.output(self.dropout(state["hidden"])).log_softmax(-1)

    def memory_log_probs(self, state: State) -> Tensor:
        return self.memory_decoder(torch.cat([state["input"], state["previous_hidden"]], 1), self.memory)

    def predict(self, state: State) -> Tensor:
        """Return log P, where P = (1 - lambda) P_b + lambda P_m."""
        if self.variant == "memory":
            return self.memory_log_probs(state)
        # On a GPU, reading `mix` would wait for the device at each word.
        if self.variant == "base" or (self.mix.is_cpu and self.mix == 0):
            return self.base_log_probs(state)
        base, memory = self.base_log_probs(state), self.memory_log_probs(state)
        return torch.logaddexp(base + torch.log1p(-self.mix), memory + self.mix.log())

    def traced(self, state: State, log_probs: Tensor, word: int) -> State:
        """Add the memory's share of the word's probability, lambda P_m / P."""
        from_memory = self.mix.log() + self.memory_log_probs(state)
        return {**state, "memory_share": (from_memory - log_probs)[:, word, None].exp()}

    def loss(self, batch: WordBatch) -> Tensor:
        """Return the base loss L_c + beta L_a, where L_a penalises uneven attention on adjacent frames."""
        encoded, _ = self.encode_captions(batch)
        states = self.unroll(encoded, batch.words)
        valid_pairs = encoded["2d_mask"][caption_index(batch.words), 1:]
        incoherence = (states["2d_attention"].diff(dim=1).abs() * valid_pairs).sum(1).mean()
        return word_loss(self.base_log_probs(states), batch) + self.spec.coherence * incoherence

    def memory_loss(self, batch: WordBatch) -> Tensor:
        # The base decoder is frozen, since the memory would go stale if it changed. Feature dropout stays on,
        # because the base decoder overfits the training videos and the memory decoder must not rely on that.
        self.inputs.train(self.memory_decoder.training)
        with torch.no_grad():
            states = self.unroll(self.encode_captions(batch)[0], batch.words)
        return word_loss(self.memory_log_probs(states), batch)

    def mixed_loss(self, batch: WordBatch) -> Tensor:
        """Return the mixture's negative log-likelihood. Unlike CIDEr, it uses every word of the captions."""
        states = self.unroll(self.encode_captions(batch)[0], batch.words)
        return functional.nll_loss(self.predict(states), packed(batch.words, batch.words))

    @torch.no_grad()
    def build_memory(self, batches: Iterable[WordBatch]) -> None:
        """Store what the base decoder attends to at each word of the training captions.

        All of a video's captions have to be in one batch, so that it counts once for each of its words.
        """
        sums = {stream: torch.zeros_like(self.memory.context) for stream in self.project}
        weights = {stream: torch.zeros_like(self.memory.context[:, 0]) for stream in self.project}
        categories = torch.zeros_like(self.memory.category)
        for batch in batches:
            encoded = self.encode(batch.videos)
            states = self.unroll(take(encoded, batch.video_index), batch.words)
            words, videos = packed(batch.words, batch.words), packed(batch.video_index[:, None], batch.words)
            for stream in self.project:
                attention = states[f"{stream}_attention"]  # Padding has zero attention, so it adds nothing.
                best, samples = attention.topk(min(self.spec.top_k, attention.shape[1]))
                context = weighted_sum(best, encoded[stream][videos[:, None], samples])
                sums[stream].index_add_(0, words, context)
                weights[stream].index_add_(0, words, best.sum(1))
            pairs = torch.stack([words, videos]).unique(dim=1)
            categories.index_add_(0, pairs[0], batch.videos.category[pairs[1]])
        contexts = [sums[stream] / weights[stream].clamp_min(1e-12)[:, None] for stream in self.project]
        self.memory.context.copy_(torch.stack(contexts).sum(0))
        self.memory.embedding.copy_(self.embedding.weight)
        self.memory.category.copy_(functional.normalize(categories, p=1))
