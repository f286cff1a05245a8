"""A complete captioner of your own: a GRU that attends to frames. docs/plugins.md walks through it.

luigi --module tasks RunAll --captioners my_module:MyCaptioner,marn
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from models.captioners.batch import Dims, State, Videos
from models.captioners.spec import FrameSettings, Spec, Stream, setting
from models.captioners.word_level import WordCaptioner


@dataclass(frozen=True, kw_only=True)
class MySpec(Spec, FrameSettings):
    """The settings. Spec provides those of training and search, and FrameSettings those of the frames."""

    temperature: float = setting(1.0, "Temperature of the attention's softmax", least=0.01)

    def inputs(self) -> dict[str, Stream]:
        return {"frames": self.frame_stream()}


class MyCaptioner(WordCaptioner):
    name = "my-captioner"  # It names folders and settings, as in --set my-captioner.temperature=2.
    spec: MySpec

    def __init__(self, spec: MySpec, dims: Dims) -> None:
        super().__init__(spec, dims)
        features = dims.features["frames"]
        self.project = nn.Sequential(
            nn.Dropout(spec.feature_dropout), nn.Linear(features, spec.width), nn.LayerNorm(spec.width)
        )
        self.embedding = nn.Embedding(dims.words, spec.embedding)
        self.cell = nn.GRUCell(spec.embedding + spec.width, spec.width)
        self.output = nn.Sequential(nn.Dropout(spec.dropout), nn.Linear(spec.width, dims.words))

    def encode(self, videos: Videos) -> State:
        """Project the frames. This runs once for each video."""
        frames = videos.inputs["frames"]
        return {"frames": self.project(frames.values), "mask": frames.mask}  # (video, frame, width)

    def start(self, encoded: State) -> State:
        return {"hidden": torch.zeros_like(encoded["frames"][:, 0])}  # (video, width)

    def advance(self, encoded: State, state: State, word: Tensor) -> State:
        """Update the state from the previous word's embedding. This runs once for each word."""
        frames, hidden = encoded["frames"], state["hidden"]
        scores = torch.einsum("vfw,vw->vf", frames, hidden) / self.spec.width**0.5 / self.spec.temperature
        attention = scores.masked_fill(~encoded["mask"], -torch.inf).softmax(1)  # (video, frame)
        context = torch.einsum("vf,vfw->vw", attention, frames)
        hidden = self.cell(torch.cat([word, context], 1), hidden)
        return {"hidden": hidden, "frames_attention": attention}  # --explain draws <input>_attention.

    def predict(self, state: State) -> Tensor:
        """Return the next word's log-probabilities: (video, words)."""
        return self.output(state["hidden"]).log_softmax(-1)
