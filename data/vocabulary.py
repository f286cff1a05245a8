"""The vocabulary, which maps between words and token ids."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from data.errors import DataError
from data.tokens import detokenize, tokenize

PAD, START, END, UNKNOWN = range(4)
SPECIAL_WORDS = ("<pad>", "<start>", "<end>", "<unk>")  # No real token has angle brackets.
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Vocabulary:
    words: tuple[str, ...]  # SPECIAL_WORDS come first.
    min_count: int = 1

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words)}

    def __len__(self) -> int:
        return len(self.words)

    def index(self, word: str) -> int:
        return self._indices.get(word, UNKNOWN)

    def encode(self, caption: str) -> list[int]:
        """Return the caption's token ids, without START and END."""
        return [self.index(word) for word in tokenize(caption)]

    def decode(self, ids: Iterable[int]) -> str:
        """Return the sentence up to the first END."""
        words = []
        for index in map(int, ids):
            if index == END:
                break
            if index not in (PAD, START):
                words.append(self.words[index])
        return detokenize(words)

    def unknown_rate(self, captions: Iterable[str]) -> float:
        """Return the fraction of the captions' tokens that are outside the vocabulary."""
        counts = Counter(index for caption in captions for index in self.encode(caption))
        return counts[UNKNOWN] / max(counts.total(), 1)

    def save(self, path: Path) -> None:
        saved = {"format_version": FORMAT_VERSION, "min_count": self.min_count, "words": self.words}
        path.write_text(json.dumps(saved, ensure_ascii=False, indent=0), encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> "Vocabulary":
        try:
            saved = json.loads(path.read_bytes())
            if saved["format_version"] > FORMAT_VERSION:
                raise DataError(
                    f"{path} has format version {saved['format_version']}, and this reelcap reads up to "
                    f"{FORMAT_VERSION}. Upgrade reelcap."
                )
            vocabulary = cls(tuple(saved["words"]), saved["min_count"])
            if vocabulary.words[: len(SPECIAL_WORDS)] != SPECIAL_WORDS:
                raise ValueError("the special words do not come first")
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DataError(
                f"{path} cannot be read as a vocabulary ({error}). Copy or build it again."
            ) from error
        return vocabulary


def default_min_count(caption_count: int) -> int:
    """Return the papers' 5 for 10,000 captions or more. A smaller corpus would lose most words to it."""
    return min(5, 1 + caption_count // 2500)


def build_vocabulary(captions: Iterable[str], min_count: int = 0) -> Vocabulary:
    """Keep the words seen at least `min_count` times, commonest first. 0 picks a count by corpus size."""
    captions = list(captions)
    min_count = min_count or default_min_count(len(captions))
    counts = Counter(word for caption in captions for word in tokenize(caption))
    if not counts:
        raise DataError("The training split has no captions with words in them. Add some to the data set.")
    words = sorted((word for word in counts if counts[word] >= min_count), key=lambda w: (-counts[w], w))
    if not words:
        raise DataError(
            f"No word occurs {min_count} times in the {len(captions):,} training captions. Lower min_count."
        )
    return Vocabulary((*SPECIAL_WORDS, *words), min_count)
