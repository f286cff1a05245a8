"""The passages of text by which a shot can be found."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from pipeline.retrieval.shot_speech import FileSpeech, words_between
from pipeline.retrieval.shots import IndexedShot
from pipeline.retrieval.terms import spellings
from pipeline.speech.utterances import Word

PICTURE, CAPTION, SPEECH, TEXT, NAME = KINDS = ("picture", "caption", "speech", "text", "name")
WORD_KINDS = KINDS[1:]
# Speech is cut into passages that overlap by half, so that a phrase is whole in one, across any cut.
PASSAGE_WORDS = 40


@dataclass(frozen=True)
class Passage:
    text: str
    # A caption or a text on screen has one row, and a name has its file's first and last. Speech has a row
    # for each word, and in `times` the word's offset into the text, its start and its end.
    rows: Sequence[int]
    times: Sequence[tuple[int, float, float]] = ()


def passages_of(
    shots: Sequence[IndexedShot], speech: FileSpeech, first_row: int
) -> Iterator[tuple[str, Passage]]:
    """Yield a file's passages with their kinds. `first_row` is the row of its first shot."""
    first = shots[0]
    name = f"{PurePosixPath(first.root).name}/{first.file} {(first.recorded or '')[:10]}".strip()
    for spelling in spellings(name):
        yield NAME, Passage(spelling, [first_row, first_row + len(shots) - 1])
    for row, shot in enumerate(shots, first_row):
        if shot.caption:
            yield CAPTION, Passage(shot.caption, [row])
        for spelling in spellings(shot.screen_text) if shot.screen_text else ():
            yield TEXT, Passage(spelling, [row])
    for track in speech.tracks:
        placed = {
            place: (row, track[place])
            for row, shot in enumerate(shots, first_row)
            for place in range(len(track))[words_between(track, shot.start, shot.end)]
        }
        words, step = [placed[place] for place in sorted(placed)], PASSAGE_WORDS // 2
        for start in range(0, max(len(words) - step, bool(words)), step):
            yield SPEECH, _spoken(words[start : start + PASSAGE_WORDS])


def _spoken(words: Sequence[tuple[int, Word]]) -> Passage:
    text, times = "", []
    for _, word in words:
        times.append((len(text), word.start, word.end))
        text += word.text
    return Passage(text, [row for row, _ in words], times)
