"""What a captioner is given, and what it gives back."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

PAD, START, END, UNKNOWN = range(4)  # Every vocabulary begins with these four words.

# Tensors whose first axis is the batch, so that rows can be repeated, cut and reordered together.
State = dict[str, Tensor]


def take(state: State, index: Tensor | slice) -> State:
    if isinstance(index, slice):
        return {name: values[index] for name, values in state.items()}
    # Unlike values[index], this adds up its gradient in a fixed order on the CPU.
    return {name: values.index_select(0, index) for name, values in state.items()}


class Tokenizer(Protocol):
    """What a word-level captioner needs of a vocabulary."""

    @property
    def words(self) -> Sequence[str]: ...

    def index(self, word: str) -> int: ...

    def encode(self, caption: str) -> list[int]: ...

    def decode(self, ids: Iterable[int]) -> str: ...


@dataclass(frozen=True)
class Dims:
    """The dimensions of a network that the data decide."""

    words: int  # 0 for a captioner that is not word-level
    categories: int
    features: dict[str, int]  # The width of each input.
    member_words: dict[str, int] = field(default_factory=dict)  # The members' vocabulary sizes.
    vocabulary: Tokenizer | None = None
    # The folders of the spec's pretrained backbones.
    pretrained: dict[str, Path] = field(default_factory=dict)


class Features(NamedTuple):
    values: Tensor  # (video, sample, feature), or (video, sample, cell, feature) for a grid
    mask: Tensor  # (video, sample): False for the padding, which comes last
    boxes: Tensor | None = None  # (video, region, 4), where the samples are regions


@dataclass(frozen=True)
class Videos:
    inputs: dict[str, Features]
    category: Tensor  # (video, categories): one-hot, or zero where it is not known
    encoded: State | None = None  # The encoder's output, if streaming has computed it already.

    def __len__(self) -> int:
        return len(self.category)


@dataclass(frozen=True)
class Caption:
    """A generated caption."""

    text: str
    ended: bool = True  # False if it was cut off at the length limit
    notes: dict[str, Any] = field(default_factory=dict)  # They are added to the predictions as JSON.


@dataclass(frozen=True)
class Batch:
    """Some videos, each with one or more of its captions as they were typed."""

    videos: Videos
    captions: Sequence[str]
    video_index: Sequence[int]  # The row of each caption's video.
    weight: Sequence[float]  # Each caption's weight in the loss.
    triples: Sequence[Sequence[str | None]]  # Each caption's subject, verb and object.
    reward: Callable[[Sequence[int], Sequence[Caption]], Sequence[float]]  # CIDEr-D, given the videos' rows
    progress: float = 0.0  # The finished fraction of this training phase.


@dataclass(frozen=True)
class WordBatch:
    """A batch as a word-level captioner tokenises it. The captions are sorted, longest first."""

    videos: Videos
    words: Tensor  # (caption, step): the words to write, then END, then PAD
    video_index: Tensor  # (caption,)
    weight: Tensor  # (caption,)
    triples: Tensor  # (caption, 3): subject, verb and object as words; PAD where there is no label
    reward: Callable[[Tensor, Tensor], Tensor]  # CIDEr-D for videos (n,) of sentences (n, step)
    progress: float = 0.0
    smoothing: float = 0.0  # label smoothing


def packed(values: Tensor, words: Tensor) -> Tensor:
    """(caption, step) to (word,): the first word of each caption, then the second of each, and so on."""
    return values.expand_as(words).T[words.T != PAD]


def caption_index(words: Tensor) -> Tensor:
    """Return the caption that each packed word belongs to."""
    return packed(torch.arange(len(words), device=words.device)[:, None], words)
