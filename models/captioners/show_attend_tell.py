"""Show, Attend and Tell: Neural Image Caption Generation with Visual Attention. Xu et al., ICML 2015.

Before each word an LSTM attends to the cells of one image's grid, the annotation vectors a[i]. Soft
attention reads their weighted mean. Hard attention draws one, and learns which by REINFORCE.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.captioners.batch import PAD, Dims, State, Videos, WordBatch, caption_index, packed, take
from models.captioners.cells import LstmCell
from models.captioners.layers import (
    AdditiveAttention,
    FeatureInput,
    start_at_zipf,
    weighted_sum,
    word_embedding,
)
from models.captioners.paper_specs import HardAttentionSpec, ShowAttendTellSpec, SoftAttentionSpec
from models.captioners.tanh_scores import Keys, prepare_keys, tanh_scores
from models.captioners.word_level import WordCaptioner, word_loss

BASELINE_DECAY = 0.9


def by_caption(values: Tensor, words: Tensor) -> Tensor:
    """Sum packed values over each caption's words."""
    return values.new_zeros(len(words), *values.shape[1:]).index_add(0, caption_index(words), values)


def mean_likelihood(log_probs: Tensor, words: Tensor) -> Tensor:
    """Return each caption's mean log-likelihood per word, as the authors' code does for its one baseline."""
    likelihoods = -functional.nll_loss(log_probs, packed(words, words), reduction="none")
    return by_caption(likelihoods, words) / (words != PAD).sum(1)


def with_prepared_keys(encoded: State) -> State:
    keys = prepare_keys(encoded["keys"])
    return encoded | {"keys": keys.exponentials, "key_gradient": keys.gradient}


class ShowAttendTell(WordCaptioner):
    spec: ShowAttendTellSpec

    def __init__(self, spec: ShowAttendTellSpec, dims: Dims) -> None:
        super().__init__(spec, dims)
        features = dims.features["2d"]
        cell_width = spec.embedding if spec.project else features
        self.inputs = nn.ModuleDict({"2d": FeatureInput(features, spec.feature_dropout)})
        self.project = nn.Sequential()
        if spec.project:  # Without the LayerNorm, the vectors grow until they saturate the gates and tanh.
            self.project.extend([nn.Linear(features, cell_width), nn.LayerNorm(cell_width)])
        self.dropout = nn.Dropout(spec.dropout)
        self.initial = nn.Sequential(
            nn.Linear(cell_width, cell_width),
            nn.ReLU(),
            self.dropout,
            nn.Linear(cell_width, 2 * spec.width),
            nn.Tanh(),
        )
        self.attention = AdditiveAttention(cell_width, spec.width, spec.attention_width)
        self.gate = nn.Linear(spec.width, 1) if spec.gate else None
        self.embedding = word_embedding(dims.words, spec.embedding)
        self.lstm = LstmCell(spec.embedding + cell_width, spec.width)
        self.from_hidden = nn.Linear(spec.width, spec.embedding)  # L_h
        self.from_context = nn.Linear(cell_width, spec.embedding, bias=False)  # L_z
        self.output = nn.Linear(spec.embedding, dims.words)  # L_o
        start_at_zipf(self.output)

    def annotate(self, videos: Videos) -> State:
        grid = self.inputs["2d"](videos.inputs["2d"].values[:, :1])[:, 0]
        cells = self.project(grid)  # (image, cell, width)
        keys = self.attention.key(cells)
        # Under autocast the cells take the keys' precision here, and so are not cast again at each word.
        return {"cells": cells.to(keys.dtype), "keys": keys, "initial": self.initial(cells.mean(1))}

    def encode(self, videos: Videos) -> State:
        return with_prepared_keys(self.annotate(videos))

    def encode_captions(self, batch: WordBatch) -> tuple[State, float]:
        return with_prepared_keys(take(self.annotate(batch.videos), batch.video_index)), 0.0

    def start(self, encoded: State) -> State:
        hidden, cell = encoded["initial"].chunk(2, 1)
        return {"hidden": hidden, "cell": cell}

    def attend(self, encoded: State, state: State, scores: Tensor) -> tuple[Tensor, State]:
        """Return the context vector before the gate, and the attention's entries for the decoder's state."""
        alpha = scores.softmax(-1)
        return weighted_sum(alpha, encoded["cells"]), {"attention": alpha}

    def advance(self, encoded: State, state: State, word: Tensor) -> State:
        keys = Keys(encoded["keys"], encoded["key_gradient"])
        scores = tanh_scores(keys, self.attention.query(state["hidden"]), self.attention.score.weight[0])
        context, attended = self.attend(encoded, state, scores)
        if self.gate:
            attended["gate"] = self.gate(state["hidden"]).sigmoid()  # beta[t]
            context = attended["gate"] * context  # z[t]
        hidden, cell = self.lstm(torch.cat([word, context], 1), (state["hidden"], state["cell"]))
        return {"hidden": hidden, "cell": cell, "word": word, "context": context, **attended}

    def predict(self, state: State) -> Tensor:
        deep = state["word"] + self.from_hidden(self.dropout(state["hidden"]))
        deep = deep + self.from_context(state["context"])
        return self.output(self.dropout(deep.tanh())).log_softmax(-1)


class SoftAttention(ShowAttendTell):
    spec: SoftAttentionSpec

    def loss(self, batch: WordBatch) -> Tensor:
        """Add the doubly stochastic penalty, which pushes each cell's total attention in a caption to 1."""
        states = self.unroll(self.encode_captions(batch)[0], batch.words)
        penalty = ((1 - by_caption(states["attention"], batch.words)) ** 2).sum()
        word_count = len(states["attention"])
        return word_loss(self.predict(states), batch) + self.spec.coverage * penalty / word_count


class HardAttention(ShowAttendTell):
    """Samples one cell in training. At inference it uses the expected context, or one cell if so set."""

    spec: HardAttentionSpec
    baseline: Tensor  # This is b, the moving mean of the reward.
    uniforms: Tensor  # Sampled inference uses one fixed number for each word, so that it is repeatable.

    def __init__(self, spec: HardAttentionSpec, dims: Dims) -> None:
        super().__init__(spec, dims)
        self.register_buffer("baseline", torch.tensor(0.0))
        generator = torch.Generator().manual_seed(spec.seed)
        uniforms = torch.rand(spec.max_words + 2, generator=generator)
        self.register_buffer("uniforms", uniforms, persistent=False)
        self.is_sampling = False

    def start(self, encoded: State) -> State:
        state = super().start(encoded)
        return state | {"position": torch.zeros_like(state["hidden"][:, :1], dtype=torch.long)}

    def draw(self, alpha: Tensor) -> Tensor:
        return torch.multinomial(alpha, 1)

    def attend(self, encoded: State, state: State, scores: Tensor) -> tuple[Tensor, State]:
        inference, log_alpha = self.variant or self.spec.inference, scores.log_softmax(-1)
        entries = {"position": state["position"] + 1}
        if self.is_sampling:
            location = self.draw(log_alpha.detach().exp())  # s[t]: (caption, 1)
            entries |= {"attention": log_alpha.exp(), "log_prob": log_alpha.gather(1, location)[:, 0]}
        elif inference == "expected":
            context, attended = super().attend(encoded, state, scores)
            return context, entries | attended
        else:
            location = log_alpha.argmax(1, keepdim=True)
            if inference == "sampled":
                uniform = self.uniforms[state["position"] % len(self.uniforms)]
                location = (log_alpha.exp().cumsum(1)[:, :-1] < uniform).sum(1, keepdim=True)
            entries["attention"] = torch.zeros_like(log_alpha).scatter(1, location, 1)
        return encoded["cells"].take_along_dim(location[..., None], 1)[:, 0], entries

    def loss(self, batch: WordBatch) -> Tensor:
        """Return -R - lambda_r (R - b) log p(s) - lambda_e H, where R is the caption's log-likelihood."""
        spec, words, encoded = self.spec, batch.words, self.encode_captions(batch)[0]
        self.is_sampling = sampled = bool(
            torch.rand(()) < spec.sample_share
        )  # One draw decides for the batch.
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
            # A caption's difficulty affects its likelihood far more than the sampled locations do.
            if spec.caption_baseline:
                reward -= mean_likelihood(self.predict(self.unroll(encoded, words)), words)
        surrogate = ((reward - self.baseline) * by_caption(states["log_prob"], words)).sum() / len(log_probs)
        self.baseline = BASELINE_DECAY * self.baseline + (1 - BASELINE_DECAY) * reward.mean()
        return loss - spec.reinforce * surrogate
