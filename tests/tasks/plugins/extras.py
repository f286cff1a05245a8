"""A backbone, a data format, and a captioner whose spec names its network."""

from dataclasses import dataclass

from torch import nn

from data.readers.entries import Entry, Format
from models.backbones.family import Network, pooled_and_grid
from models.backbones.registry import BUILT_IN, IMAGENET, BackboneSpec
from models.captioners.batch import Dims, State
from models.captioners.spec import FrameSettings, Spec
from models.captioners.word_level import WordCaptioner


class Patches(Network):
    spec = BackboneSpec("patches", "image", ("pooled", "grid"), BUILT_IN, preprocessing=IMAGENET)

    def __init__(self, spec):
        super().__init__(spec)
        self.body = nn.Sequential(nn.Conv2d(3, 16, 8, 8), nn.ReLU())

    def forward(self, pixels):
        return pooled_and_grid(self.body(pixels))


def read_arrows(sources, media):
    for path in sources.captions:
        for number, line in enumerate(path.read_text().splitlines(), 1):
            file, caption = line.split(" -> ")
            yield Entry(f"{path}, line {number}", file, file, captions=[caption])


ARROWS = Format("arrows", lambda sample: sample.path.suffix == ".txt", read_arrows)


@dataclass(frozen=True, kw_only=True)
class PlainSpec(Spec, FrameSettings):
    network = "extras:Plain"

    def inputs(self):
        return {"2d": self.frame_stream()}


class Plain(WordCaptioner):
    def __init__(self, spec, dims: Dims):
        super().__init__(spec, dims)
        self.project = nn.Linear(self.dims.features["2d"], spec.width)
        self.embedding = nn.Embedding(dims.words, spec.width)
        self.output = nn.Linear(spec.width, dims.words)

    def encode(self, videos) -> State:
        return {"video": self.project(videos.inputs["2d"].values.mean(1))}

    def start(self, encoded):
        return {"hidden": encoded["video"]}

    def advance(self, encoded, state, word):
        return {"hidden": (encoded["video"] + word).tanh()}

    def predict(self, state):
        return self.output(state["hidden"]).log_softmax(-1)
