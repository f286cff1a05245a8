"""The training split's captions, and the batches of an epoch."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from data.tokens import tokenize
from data.vocabulary import END, SPECIAL_WORDS
from models.captioners.batch import Batch, Caption
from models.captioners.spec import Spec
from pipeline.features.splits import Split
from pipeline.labels.triple import Triple
from pipeline.scoring.cider import CiderD

BatchIndices = list[tuple[int, np.ndarray]]  # videos, each with the indices of some of its captions


class CaptionDataset:
    def __init__(
        self, split: Split, spec: Spec, triples: Mapping[str, Sequence[Triple]] | None = None
    ) -> None:
        self.split = split
        self.spec = spec
        self.tokens = [[tokenize(caption) for caption in item.captions] for item in split.items]
        self.weights = [np.ones(len(video)) for video in self.tokens]
        if spec.consensus:
            self.weights = CiderD(self.tokens).consensus()
        self.triples = [
            triples[item.id] if triples else [(None, None, None)] * len(item.captions) for item in split.items
        ]

    @cached_property
    def cider(self) -> CiderD:
        # The end counts as a word, or reinforcement learns to break off: "a man is playing with a".
        return CiderD([[[*tokens, SPECIAL_WORDS[END]] for tokens in video] for video in self.tokens])

    def reward(self, videos: np.ndarray, rows: Sequence[int], captions: Sequence[Caption]) -> list[float]:
        """Return the CIDEr-D of generated captions, each of the video in that row of a batch."""
        end = [SPECIAL_WORDS[END]]
        written = [tokenize(caption.text) + (end if caption.ended else []) for caption in captions]
        return self.cider.score(videos[list(rows)].tolist(), written).tolist()

    def epoch_batches(self, rng: np.random.Generator, every_caption: bool) -> list[BatchIndices]:
        """Shuffle an epoch. It has rounds that each take a few captions of each video, or just one round."""
        count = self.spec.captions_per_video
        batches: list[BatchIndices] = []
        while not batches or len(batches) < self.spec.min_steps:
            orders = [rng.permutation(len(video)) for video in self.tokens]
            for start in range(0, max(map(len, orders)) if every_caption else 1, count):
                videos = [video for video in rng.permutation(len(orders)) if start < len(orders[video])]
                for part in np.array_split(videos, math.ceil(len(videos) / self.spec.batch_size)):
                    batches.append([(video, orders[video][start : start + count]) for video in part])
        return [batches[index] for index in rng.permutation(len(batches))]

    def count_words(self, indices: BatchIndices) -> int:
        lengths = (len(self.tokens[video][caption]) for video, captions in indices for caption in captions)
        return sum(min(length, self.spec.max_words or length) + 1 for length in lengths)

    def whole_videos(self, size: int) -> Iterator[BatchIndices]:
        """Batches in which each video has all its captions."""
        for videos in self.split.in_order(size):
            yield [(video, np.arange(len(self.tokens[video]))) for video in videos]

    def batch(self, indices: BatchIndices, progress: float = 0.0) -> Batch:
        videos = np.array([video for video, _ in indices])
        chosen = [(video, caption) for video, captions in indices for caption in captions]
        return Batch(
            videos=self.split.videos(videos),
            captions=[self.split.items[video].captions[caption] for video, caption in chosen],
            video_index=[row for row, (_, captions) in enumerate(indices) for _ in captions],
            weight=[float(self.weights[video][caption]) for video, caption in chosen],
            triples=[self.triples[video][caption] for video, caption in chosen],
            reward=partial(self.reward, videos),
            progress=progress,
        )
