"""Divides a file's transcript among its shots, and puts the user's corrections into it."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from itertools import pairwise

import numpy as np

from pipeline.retrieval.corrections import Correction
from pipeline.retrieval.terms import stems_of
from pipeline.speech.utterances import Utterance, Word, split_words, text_of

SOUND_ROW_SECONDS = 30  # A sound file is divided into rows of at most about this length.
TICK = 0.002  # Times are rounded to half of this.


def sound_rows(utterances: Sequence[Utterance], start: float, end: float) -> list[tuple[float, float]]:
    """Divide a stretch of sound with no picture into rows, each of which starts with an utterance."""
    edges = [start]
    for utterance in utterances:
        if utterance.end - edges[-1] > SOUND_ROW_SECONDS and edges[-1] + 1 < utterance.start < end:
            edges.append(utterance.start)
    return list(pairwise([*edges, end]))


class FileSpeech:
    """A file's words, track by track and in order. A word belongs to the shot in which it starts."""

    def __init__(self, tracks: Iterable[Sequence[Word]]) -> None:
        self.tracks = [sorted(words, key=lambda word: word.start) for words in tracks]

    @classmethod
    def of(cls, utterances: Iterable[Utterance], start: float, end: float) -> "FileSpeech":
        """Words before `start` or after `end` are moved to it, as those in a video's lead are."""
        tracks: dict[int, list[Word]] = defaultdict(list)
        for utterance in utterances:
            for word in utterance.words:
                tracks[utterance.track].append(word._replace(start=max(start, min(word.start, end - TICK))))
        return cls(tracks[track] for track in sorted(tracks))

    def text(self, start: float, end: float) -> str | None:
        """Return what is said between two times, with a line for each track."""
        lines = (text_of(words[words_between(words, start, end)]) for words in self.tracks)
        return "\n".join(filter(None, lines)) or None

    def corrected(self, correction: Correction) -> "FileSpeech":
        """Return the speech with the correction's words in place of all that was heard in its span."""
        start, end = correction.start, correction.end
        tracks, replaced = [list(words) for words in self.tracks] or [[]], []
        for words in tracks:
            replaced += words[words_between(words, start, end)]
            del words[words_between(words, start, end)]
        tracks[0] += _timed(split_words(correction.text or ""), replaced, start, end)
        return FileSpeech(tracks)


def words_between(words: Sequence[Word], start: float, end: float) -> slice:
    return slice(*(bisect_left(words, time, key=lambda word: word.start) for time in (start, end)))


def _timed(texts: Sequence[str], heard: Sequence[Word], start: float, end: float) -> list[Word]:
    """Give the words that were heard rightly their times, and spread the others between those."""
    if not texts:
        return []
    stems = [[tuple(stems_of(text)) for text in side] for side in (texts, [word.text for word in heard])]
    anchors = {0: heard[0].start if heard else start, len(texts): heard[-1].end if heard else end}
    for new, old, size in SequenceMatcher(None, stems[0], stems[1], autojunk=False).get_matching_blocks():
        anchors |= {new + step: heard[old + step].start for step in range(size)}
    known, times = zip(*sorted(anchors.items()), strict=True)
    edges = np.maximum.accumulate(np.interp(range(len(texts) + 1), known, times)).clip(start, end - TICK)
    return [Word(*span, text) for span, text in zip(pairwise(edges.round(3).tolist()), texts, strict=True)]
