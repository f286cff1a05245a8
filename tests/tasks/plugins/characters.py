"""Captioners with no vocabulary of reelcap's: one that spells, and one that is never trained."""

import json
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

from models.captioners.batch import Caption
from models.captioners.interface import Captioner
from models.captioners.spec import FrameSettings, Spec

END, LONGEST = "\n", 60


@dataclass(frozen=True, kw_only=True)
class SpellerSpec(Spec, FrameSettings):
    is_word_level = False

    learning_rate: float = 0.02

    def inputs(self):
        return {"2d": self.frame_stream()}


class Speller(Captioner):
    """A GRU over characters, whose alphabet comes from the training captions as they were typed."""

    spec: SpellerSpec

    def __init__(self, spec, dims, alphabet):
        super().__init__(spec, dims)
        self.alphabet = alphabet
        self.project = nn.Linear(dims.features["2d"], spec.width)
        self.embedding = nn.Embedding(len(alphabet), spec.width)
        self.gru = nn.GRU(spec.width, spec.width, batch_first=True)
        self.output = nn.Linear(spec.width, len(alphabet))

    @classmethod
    def create(cls, spec, dims, captions):
        return cls(spec, dims, [END, *sorted(set("".join(captions).upper()))])

    def save(self, folder):
        super().save(folder)
        (folder / "tokenizer").mkdir(exist_ok=True)
        (folder / "tokenizer/alphabet.json").write_text(json.dumps(self.alphabet))

    @classmethod
    def load(cls, spec, dims, folder):
        alphabet = json.loads((folder / "tokenizer/alphabet.json").read_text())
        return cls(spec, dims, alphabet).load_weights(folder)

    def first_state(self, videos):
        return self.project(videos.inputs["2d"].values.mean(1)).tanh()[None]

    def forward(self, batch, objective):
        ids = [torch.tensor([0, *map(self.alphabet.index, text.upper()), 0]) for text in batch.captions]
        padded = nn.utils.rnn.pad_sequence(ids, batch_first=True, padding_value=-1)
        state = self.first_state(batch.videos)[:, batch.video_index]
        states, _ = self.gru(self.embedding(padded[:, :-1].clamp_min(0)), state)
        return functional.cross_entropy(self.output(states).mT, padded[:, 1:], ignore_index=-1)

    def spell(self, videos, temperature):
        state, ids = self.first_state(videos), [torch.zeros(len(videos), 1, dtype=torch.long)]
        generator = torch.Generator().manual_seed(0)
        for _ in range(LONGEST):
            states, state = self.gru(self.embedding(ids[-1]), state)
            noise = -torch.empty(len(self.alphabet)).exponential_(generator=generator).log()
            ids.append((self.output(states) + temperature * noise).argmax(-1))
        texts = ("".join(self.alphabet[index] for index in row) for row in torch.cat(ids[1:], 1).tolist())
        return [Caption(text.partition(END)[0], END in text) for text in texts]

    def generate(self, videos, options):
        each = [self.spell(videos, temperature) for temperature in options.temperatures or [0]]
        return [list(captions) for captions in zip(*each, strict=True)]


@dataclass(frozen=True, kw_only=True)
class ParrotSpec(SpellerSpec):
    says: str = "A Shape Moves!"

    def own_phases(self):
        return []


class Parrot(Captioner):
    spec: ParrotSpec

    def generate(self, videos, options):
        return [
            [Caption(self.spec.says, notes={"frames": int(mask.sum())})] for mask in videos.inputs["2d"].mask
        ]
