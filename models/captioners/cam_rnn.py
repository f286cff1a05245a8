"""CAM-RNN: Co-Attention Model Based RNN for Video Captioning. Zhao, Li and Lu, IEEE TIP 2019.

It attends to regions within each frame, to frames, and to the phrases just written. A gate then weights the
visual features for the next word. In the equations i is a frame, j a region, t a word and s a phrase length.
"""

import torch
from torch import Tensor, nn

from models.captioners.batch import Dims, State, Videos
from models.captioners.cells import LstmCell
from models.captioners.ensemble import Ensemble
from models.captioners.layers import (
    AdditiveAttention,
    FeatureInput,
    start_at_zipf,
    weighted_sum,
    word_embedding,
)
from models.captioners.paper_specs import CAM_FORMS, CamRnnSpec
from models.captioners.word_level import WordCaptioner


class RegionAttention(nn.Module):
    """q[i,j] = w . tanh(W r[i,j] + U alpha[i-1,j] + b), so attention carries over from the previous frame."""

    def __init__(self, feature_width: int, width: int) -> None:
        super().__init__()
        self.region = nn.Linear(feature_width, width)
        self.carry = nn.Linear(1, width, bias=False)
        self.score = nn.Linear(width, 1, bias=False)

    def forward(self, regions: Tensor) -> Tensor:
        """Map (video, frame, region, feature) to the weights alpha, (video, frame, region)."""
        alpha = torch.full_like(regions[:, 0, :, 0], 1 / regions.shape[2])
        alphas = []
        for keys in self.region(regions).unbind(1):
            alpha = self.score(torch.tanh(keys + self.carry(alpha[..., None]))).squeeze(-1).softmax(-1)
            alphas.append(alpha)
        return torch.stack(alphas, 1)


class PhraseAttention(nn.Module):
    """rho[t,s] = tanh(W_s [e[t-s]; ...; e[t-1]]), and E[t] is their sum under attention."""

    def __init__(self, spec: CamRnnSpec) -> None:
        super().__init__()
        lengths = range(1, spec.phrase_length + 1)
        self.phrases = nn.ModuleList(
            nn.Linear(s * spec.embedding, spec.embedding, bias=False) for s in lengths
        )
        self.attention = AdditiveAttention(spec.embedding, spec.width, spec.attention_width)

    def forward(self, recent: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Attend to phrases of the last S embeddings, which come oldest first: (batch, S, embedding)."""
        phrases = [layer(recent[:, -s:].flatten(1)) for s, layer in enumerate(self.phrases, 1)]
        rho = torch.stack(phrases, 1).tanh()
        eta = self.attention(self.attention.key(rho), hidden)
        return weighted_sum(eta, rho), eta


class CamRnnStream(WordCaptioner):
    """The paper's model, on one stream of region grids."""

    spec: CamRnnSpec

    def __init__(self, spec: CamRnnSpec, dims: Dims, stream: str) -> None:
        super().__init__(spec, dims)
        self.stream = stream
        features, embed_width = dims.features[stream], spec.embedding
        level = CAM_FORMS.index(spec.form)  # Each form adds one component to the one before it.
        self.inputs = nn.ModuleDict({stream: FeatureInput(features, spec.feature_dropout)})
        self.project = nn.Linear(features, embed_width)
        self.normalise = nn.LayerNorm(embed_width) if spec.normalise else nn.Identity()
        self.embedding = word_embedding(dims.words, embed_width)
        self.frame_attention = (
            AdditiveAttention(embed_width, spec.width, spec.attention_width) if level >= 1 else None
        )
        self.region_attention = RegionAttention(features, spec.attention_width) if level >= 2 else None
        self.phrase_attention = PhraseAttention(spec) if level >= 3 else None
        self.gate = nn.Linear(spec.width, 1, bias=False) if level >= 4 else None
        self.lstm = LstmCell(2 * embed_width, spec.width)
        self.fuse = nn.Linear(2 * embed_width + spec.width, spec.width)
        self.dropout = nn.Dropout(spec.dropout)
        self.output = nn.Linear(spec.width, dims.words)
        if spec.zipf_start:
            start_at_zipf(self.output)

    def encode(self, videos: Videos) -> State:
        values, mask, _ = videos.inputs[self.stream]
        regions = self.inputs[self.stream](values)  # (video, frame, region, feature)
        if self.region_attention:
            alpha = self.region_attention(regions)
        else:
            alpha = torch.full_like(regions[..., 0], 1 / regions.shape[2])
        frames = weighted_sum(alpha.flatten(0, 1), regions.flatten(0, 1)).unflatten(0, mask.shape)
        frames = self.normalise(self.project(frames))
        keys = {"keys": self.frame_attention.key(frames)} if self.frame_attention else {}
        return {"frames": frames, "mask": mask, "region_attention": alpha, **keys}

    def start(self, encoded: State) -> State:
        frames = encoded["frames"]
        zeros = frames.new_zeros(len(frames), self.spec.width)
        recent = frames.new_zeros(len(frames), self.spec.phrase_length, self.spec.embedding)
        return {"hidden": zeros, "cell": zeros, "recent": recent}

    def advance(self, encoded: State, state: State, word: Tensor) -> State:
        mask = encoded["mask"]
        if self.frame_attention:
            beta = self.frame_attention(encoded["keys"], state["hidden"], mask)
        else:
            beta = mask / mask.sum(1, keepdim=True)
        visual = weighted_sum(beta, encoded["frames"])  # V[t]

        recent = torch.cat([state["recent"][:, 1:], word[:, None]], 1)
        text, attended = word, {"frame_attention": beta}  # E[t]
        if self.phrase_attention:
            text, attended["phrase_attention"] = self.phrase_attention(recent, state["hidden"])

        hidden, cell = self.lstm(torch.cat([visual, text], 1), (state["hidden"], state["cell"]))
        gamma = self.gate(hidden).sigmoid() if self.gate else torch.ones_like(hidden[:, :1])
        joined = torch.cat([gamma * visual, text, hidden], 1)
        return {"hidden": hidden, "cell": cell, "recent": recent, "joined": joined, "gate": gamma, **attended}

    def predict(self, state: State) -> Tensor:
        # Without the output layer, tanh would hold every word's probability near 1 / words.
        return self.output(self.dropout(self.fuse(state["joined"]).tanh())).log_softmax(-1)


class CamRnn(Ensemble):
    """One model for each stream, trained separately and fused at each word."""

    def __init__(self, spec: CamRnnSpec, dims: Dims) -> None:
        members = {stream: CamRnnStream(spec, dims, stream) for stream in spec.inputs()}
        weights = {"2d": 1 - spec.motion_weight, "3d": spec.motion_weight} if spec.has_motion else {"2d": 1.0}
        super().__init__(spec, dims, members, weights)
