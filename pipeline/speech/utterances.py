"""A transcript's parts: utterances, each with the time of every word."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any, NamedTuple, Self

import numpy as np

SAME_WORDS = 0.6  # Two tracks that share this much of an utterance's text have recorded the same voice.
# These scripts put no spaces between words: Thai, Lao, Myanmar, Khmer, kana and the Chinese characters.
UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
)
_WORD = re.compile(rf"\s*(?:[{UNSPACED}]|[^\s{UNSPACED}]+)")
_SENTENCE_END = re.compile(r"(?<!\b[A-Z])(?<!\b[DM]r)(?<!Mrs)[.?!\u3002\uff01\uff1f][\"'\u201d]?$")
PAUSE_SECONDS, LONGEST_SECONDS = 1.0, 10.0


class Word(NamedTuple):
    start: float
    end: float
    text: str  # It starts with a space if there is one before it.


@dataclass(frozen=True)
class Utterance:
    words: Sequence[Word]
    language: str = ""  # Subtitles may not say.
    track: int = 0  # The position of the sound track, or of the subtitles, that it is from.

    @classmethod
    def evenly_timed(cls, start: float, end: float, text: str, language: str = "", track: int = 0) -> Self:
        """Give each word a share of the time by its length, for a text that has only a start and an end."""
        words = split_words(text)
        edges = np.cumsum([0, *map(len, words)]) / sum(map(len, words))
        times = (start + edges * (end - start)).round(3).tolist()
        return cls([*map(Word, times, times[1:], words)], language, track)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return cls([Word(*word) for word in fields["words"]], fields["language"], fields["track"])

    @property
    def start(self) -> float:
        return self.words[0].start

    @property
    def end(self) -> float:
        return self.words[-1].end

    @property
    def text(self) -> str:
        return text_of(self.words)

    def as_json(self) -> dict[str, Any]:
        return {"start": self.start, "end": self.end, "text": self.text, "language": self.language}


def split_words(text: str) -> list[str]:
    """Split a text into words, each with the space before it. In Chinese, a character is a word."""
    return _WORD.findall(f" {text}")


def text_of(words: Iterable[Word]) -> str:
    return "".join(word.text for word in words).strip()


def sentences(words: Sequence[Word]) -> Iterator[list[Word]]:
    """Group words as subtitles do: up to the end of a sentence or a pause, and never for very long."""
    sentence: list[Word] = []
    for word in words:
        if sentence and _ends_before(sentence, word):
            yield sentence
            sentence = []
        sentence.append(word)
    if sentence:
        yield sentence


def _ends_before(sentence: Sequence[Word], word: Word) -> bool:
    last, seconds = sentence[-1], sentence[-1].end - sentence[0].start
    if word.start - last.end >= PAUSE_SECONDS or _SENTENCE_END.search(last.text):
        return True
    is_at_comma = last.text.endswith((",", "\u3001", "\uff0c"))
    is_between_words = bool(re.match(rf"[\s{UNSPACED}]", word.text))
    return is_between_words and seconds >= (LONGEST_SECONDS / 2 if is_at_comma else LONGEST_SECONDS)


def without_repeats(utterances: Iterable[Utterance]) -> list[Utterance]:
    """Return the utterances in the order of time, without those that an earlier track has too."""
    ordered = sorted(utterances, key=lambda utterance: (utterance.start, utterance.track))
    starts, ends = (
        np.array([getattr(utterance, name) for utterance in ordered]) for name in ("start", "end")
    )

    def is_repeat(utterance: Utterance) -> bool:
        overlapping = (
            ordered[row] for row in np.flatnonzero((starts < utterance.end) & (ends > utterance.start))
        )
        earlier = " ".join(other.text for other in overlapping if other.track < utterance.track)
        words = utterance.text.lower().split()
        shared = SequenceMatcher(None, earlier.lower().split(), words, autojunk=False).get_matching_blocks()
        return sum(block.size for block in shared) >= SAME_WORDS * len(words)

    return [utterance for utterance in ordered if not (utterance.track and is_repeat(utterance))]
