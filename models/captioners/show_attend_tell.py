"""Show, Attend and Tell: Neural Image Caption Generation with Visual Attention. Xu et al., ICML 2015.

Before each word an LSTM attends to the cells of one image's grid, the annotation vectors a[i]. Soft
attention reads their weighted mean. Hard attention draws one, and learns which by REINFORCE.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.captioners.batch import PAD, Dims, State, Videos, WordBatch, caption_index, packed
from models.captioners.cells import LstmCell
from models.captioners.layers import (
    AdditiveAttention,
    FeatureInput,
    start_at_zipf,
    weighted_sum,
    word_embedding,
)
from models.captioners.paper_specs import HardAttentionSpec, ShowAttendTellSpec, SoftAttentionSpec
from models.captioners.word_level import WordCaptioner, word_loss

BASELINE_MEMORY = 0.9


def by_caption(values: Tensor, words: Tensor) -> Tensor:
    """Sum packed values over each caption's words."""
    return values.new_zeros(len(words), *values.shape[1:]).index_add(0, caption_index(words), values)


def mean_likelihood(log_probs: Tensor, words: Tensor) -> Tensor:
    """Over each caption's words, as in the authors' code, so that one baseline serves every length."""
    likelihoods = -functional.nll_loss(log_probs, packed(words, words), reduction="none")
    return by_caption(likelihoods, words) / (words != PAD).sum(1)


class ShowAttendTell(WordCaptioner):
    spec: ShowAttendTellSpec

    def __init__(self, spec: ShowAttendTellSpec, dims: Dims) -> None:
        super().__init__(spec, dims)
        features = dims.features["2d"]
        cell = spec.embedding if spec.project else features
        self.inputs = nn.ModuleDict({"2d": FeatureInput(features, spec.feature_dropout)})
        self.project = nn.Sequential()
        if spec.project:  # normalised, or the vectors grow until they saturate the gates and the tanh
            self.project.extend([nn.Linear(features, cell), nn.LayerNorm(cell)])
        self.dropout = nn.Dropout(spec.dropout)
        self.initial = nn.Sequential(
            nn.Linear(cell, cell), nn.ReLU(), self.dropout, nn.Linear(cell, 2 * spec.width), nn.Tanh()
        )
        self.attention = AdditiveAttention(cell, spec.width, spec.attention_width)
        self.gate = nn.Linear(spec.width, 1) if spec.gate else None
        self.embedding = word_embedding(dims.words, spec.embedding)
        self.lstm = LstmCell(spec.embedding + cell, spec.width)
        self.from_hidden = nn.Linear(spec.width, spec.embedding)  # L_h
        self.from_context = nn.Linear(cell, spec.embedding, bias=False)  # L_z
        self.output = nn.Linear(spec.embedding, dims.words)  # L_o
        start_at_zipf(self.output)

    def encode(self, videos: Videos) -> State:
        cells = self.project(
            self.inputs["2d"](videos.inputs["2d"].values[:, :1])[:, 0]
        )  # (image, cell, width)
        return {"cells": cells, "keys": self.attention.key(cells), "initial": self.initial(cells.mean(1))}

    def start(self, encoded: State) -> State:
        hidden, cell = encoded["initial"].chunk(2, 1)
        return {"hidden": hidden, "cell": cell}

    def attend(self, encoded: State, state: State, scores: Tensor) -> tuple[Tensor, State]:
        """The context before the gate, and what to keep of how it was chosen."""
        alpha = scores.softmax(-1)
        return weighted_sum(alpha, encoded["cells"]), {"attention": alpha}

    def advance(self, encoded: State, state: State, word: Tensor) -> State:
        scores = self.attention.scores(encoded["keys"], state["hidden"])
        context, attended = self.attend(encoded, state, scores)
        if self.gate:
            attended["gate"] = self.gate(state["hidden"]).sigmoid()  # beta[t]
            context = attended["gate"] * context  # z[t]
        hidden, cell = self.lstm(torch.cat([word, context], 1), (state["hidden"], state["cell"]))
        return {"hidden": hidden, "cell": cell, "word": word, "context": context, **attended}

    def predict(self, state: State) -> Tensor:
        deep = (
            state["word"]
            + self.from_hidden(self.dropout(state["hidden"]))
            + self.from_context(state["context"])
        )
        return self.output(self.dropout(deep.tanh())).log_softmax(-1)


class SoftAttention(ShowAttendTell):
    spec: SoftAttentionSpec

    def loss(self, batch: WordBatch) -> Tensor:
        """The doubly stochastic penalty asks that each cell be attended to once in a sentence."""
        states = self.unroll(self.encode_captions(batch)[0], batch.words)
        penalty = ((1 - by_caption(states["attention"], batch.words)) ** 2).sum()
        return word_loss(self.predict(states), batch) + self.spec.coverage * penalty / len(
            states["attention"]
        )


class HardAttention(ShowAttendTell):
    """Samples one cell in training. In use it takes the expected context or, if so set, one cell."""

    spec: HardAttentionSpec
    baseline: Tensor  # b, the moving mean of the reward
    uniforms: Tensor  # for sampled inference: one a word, so that an image always gets the same caption

    def __init__(self, spec: HardAttentionSpec, dims: Dims) -> None:
        super().__init__(spec, dims)
        self.register_buffer("baseline", torch.tensor(0.0))
        generator = torch.Generator().manual_seed(spec.seed)
        self.register_buffer(
            "uniforms", torch.rand(spec.max_words + 2, generator=generator), persistent=False
        )
        self.is_sampling = False

    def start(self, encoded: State) -> State:
        state = super().start(encoded)
        return state | {"position": torch.zeros_like(state["hidden"][:, :1], dtype=torch.long)}

    def draw(self, alpha: Tensor) -> Tensor:
        return torch.multinomial(alpha, 1)

    def attend(self, encoded: State, state: State, scores: Tensor) -> tuple[Tensor, State]:
        inference, log_alpha = self.variant or self.spec.inference, scores.log_softmax(-1)
        kept = {"position": state["position"] + 1}
        if self.is_sampling:
            location = self.draw(log_alpha.detach().exp())  # s[t]: (caption, 1)
            kept |= {"attention": log_alpha.exp(), "log_prob": log_alpha.gather(1, location)[:, 0]}
        elif inference == "expected":
            context, attended = super().attend(encoded, state, scores)
            return context, kept | attended
        else:
            location = log_alpha.argmax(1, keepdim=True)
            if inference == "sampled":
                uniform = self.uniforms[state["position"] % len(self.uniforms)]
                location = (log_alpha.exp().cumsum(1)[:, :-1] < uniform).sum(1, keepdim=True)
            kept["attention"] = torch.zeros_like(log_alpha).scatter(1, location, 1)
        return encoded["cells"].take_along_dim(location[..., None], 1)[:, 0], kept

    def loss(self, batch: WordBatch) -> Tensor:
        """-R - lambda_r (R - b) log p(s) - lambda_e H, where R is the caption's log-likelihood."""
        spec, words, encoded = self.spec, batch.words, self.encode_captions(batch)[0]
        self.is_sampling = sampled = bool(torch.rand(()) < spec.sample_share)  # one coin for the batch
        try:
            states = self.unroll(encoded, words)
        finally:
            self.is_sampling = False
        log_probs = self.predict(states)
        entropy = -(states["attention"] * states["attention"].clamp_min(1e-12).log()).sum(1).mean()
        loss = word_loss(log_probs, batch) - spec.entropy * entropy
        if not sampled:
            return loss

        with torch.no_grad():
            reward = mean_likelihood(log_probs, words)
            if spec.caption_baseline:  # captions differ far more in their difficulty than by where it looked
                reward -= mean_likelihood(self.predict(self.unroll(encoded, words)), words)
        surrogate = ((reward - self.baseline) * by_caption(states["log_prob"], words)).sum() / len(log_probs)
        self.baseline = BASELINE_MEMORY * self.baseline + (1 - BASELINE_MEMORY) * reward.mean()
        return loss - spec.reinforce * surrogate
