"""Finds the shots whose caption, speech, text on screen or name has a query's words.

The scores are added to those of the pictures, which differ by a few hundredths. A few shared words thus only
reorder shots that look right, most of a phrase outweighs a likeness, and the exact words outrank everything.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.retrieval.database import PASSAGES_PER_ROW, Database
from pipeline.retrieval.passages import NAME, SPEECH, Passage
from pipeline.retrieval.terms import STOP_WORDS, Query, Term, terms_of
from pipeline.retrieval.vectors import best_rows

RARITY_WEIGHT = 0.02  # This is the score of one word that no other passage has. It was tuned on MSR-VTT.
PHRASE_WEIGHT = 0.2  # This is the score of all the words in their order, whatever their endings.
EXACT_SCORE = 1.0
PRIOR_PASSAGES = (
    1000  # Rarity is counted as if an index had this many more passages, so a small one works too.
)
LEAST_PHRASE_TERMS, LEAST_PHRASE_SHARE = 3, 0.5  # With fewer of its terms in place, it is not the phrase.
COMMON_COUNT, COMMON_SHARE = 10, 0.25
MAX_TERMS = 32  # Each costs a look-up, so of a longer query only the first are used.
CONTEXT_TERMS = 4  # A hit quotes this many terms on either side of those that matched.


@dataclass(frozen=True)
class WordMatch:
    rows: range  # A name is that of all the shots of its file.
    score: float
    words: str
    is_good: bool  # Whether it has the query, or most of it, and not just some of its words.
    times: tuple[float, float] | None = None  # When the words are spoken.


def find_words(
    database: Database, kind: str, query: Query, prior: np.ndarray, count: int
) -> Iterator[WordMatch]:
    """Yield the matches in at most `count` passages of a kind.

    `prior` is each shot's score so far. It chooses among passages with the same words.
    """
    terms = query.terms[:MAX_TERMS]
    stems = dict.fromkeys(term.stem for term in terms if term.word not in STOP_WORDS)
    found = {stem: database.passages_with(kind, [stem]) for stem in stems}
    total = database.count + PRIOR_PASSAGES
    rarity = {stem: max(0.1, math.log(total / (len(found[stem]) + 1)) / math.log(total)) for stem in stems}

    # A stem that is nearly everywhere, such as a folder's name or mp4, matches only as part of a phrase.
    most = max(COMMON_COUNT, COMMON_SHARE * database.count_passages(kind))
    telling = {stem: rarity[stem] for stem in stems if len(found[stem]) <= most}

    phrase = max(query.phrases, key=len, default=terms)
    with_phrase = database.passages_with(kind, [term.stem for term in phrase])
    lists = [(with_phrase, EXACT_SCORE)]
    lists += [] if query.phrases else [(found[stem], PHRASE_WEIGHT * telling[stem]) for stem in telling]
    numbers, places = np.unique(np.concatenate([numbers for numbers, _ in lists]), return_inverse=True)
    weights = np.concatenate([np.full(len(numbers), weight) for numbers, weight in lists])
    rough = np.bincount(places, weights, len(numbers)) + prior[numbers // PASSAGES_PER_ROW]
    for number in numbers[best_rows(rough, count)].tolist():
        yield from _matches(kind, database.passage(kind, number), query, rarity, telling)


def _matches(
    kind: str, passage: Passage, query: Query, rarity: Mapping[str, float], telling: Mapping[str, float]
) -> Iterator[WordMatch]:
    terms = terms_of(passage.text)
    if query.phrases:
        occurrences = [_occurrences(phrase, terms) for phrase in query.phrases]
        runs = occurrences[0] if all(occurrences) else []
    else:
        runs = _occurrences(query.terms, terms)
    shared = sum(telling.get(stem, 0) for stem in {term.stem for term in terms})
    for run in runs:
        typed = (query.phrases or [query.terms])[0]
        is_exact = [terms[place].word for place in run] == [term.word for term in typed]
        score = RARITY_WEIGHT * shared + (EXACT_SCORE if is_exact else PHRASE_WEIGHT)
        yield _match(kind, passage, terms, run, score, is_good=True)
    if runs or query.phrases or not shared:
        return

    places, share = _most_of(query.terms[:MAX_TERMS], terms, rarity)
    is_phrase = len(places) >= min(LEAST_PHRASE_TERMS, len(query.terms)) and share >= LEAST_PHRASE_SHARE
    if not is_phrase:
        rarest = max(range(len(terms)), key=lambda place: telling.get(terms[place].stem, 0))
        places = [place for place in places if terms[place].stem in telling and rarest in places] or [rarest]
    score = RARITY_WEIGHT * shared + (PHRASE_WEIGHT * share**2 if is_phrase else 0)
    yield _match(kind, passage, terms, places, score, is_good=is_phrase)


def _occurrences(phrase: Sequence[Term], terms: Sequence[Term]) -> list[range]:
    wanted, stems = [term.stem for term in phrase], [term.stem for term in terms]
    starts = (start for start, stem in enumerate(stems) if stem == wanted[0])
    return [
        range(start, start + len(wanted)) for start in starts if stems[start : start + len(wanted)] == wanted
    ]


def _most_of(
    wanted: Sequence[Term], terms: Sequence[Term], rarity: Mapping[str, float]
) -> tuple[list[int], float]:
    """Return the places of the terms that come nearest to a phrase, and the share of it that they are.

    A term may be one place off, since a word is often misheard as two. A stop word counts for little.
    """
    weights = [rarity.get(term.stem, 0.25) for term in wanted]
    places_of = defaultdict(list)
    for place, term in enumerate(terms):
        places_of[term.stem].append(place)
    by_offset: dict[int, dict[int, int]] = defaultdict(
        dict
    )  # The place of each wanted term, by its position.
    for position, term in enumerate(wanted):
        for place in places_of[term.stem]:
            for offset in range(place - position - 1, place - position + 2):
                if place not in by_offset[offset].values():
                    by_offset[offset].setdefault(position, place)
    best = max(by_offset.values(), key=lambda places: sum(weights[position] for position in places))
    return sorted(best.values()), sum(weights[position] for position in best) / sum(weights)


def _match(
    kind: str, passage: Passage, terms: Sequence[Term], places: Sequence[int], score: float, is_good: bool
) -> WordMatch:
    if kind == NAME:
        return WordMatch(range(passage.rows[0], passage.rows[1] + 1), score, passage.text, is_good)
    before, after = terms[: places[0] + 1][-CONTEXT_TERMS - 1 :], terms[places[-1] :][: CONTEXT_TERMS + 1]
    words = " ".join(passage.text[before[0].start : after[-1].end].split())
    if kind != SPEECH:
        return WordMatch(range(passage.rows[0], passage.rows[0] + 1), score, words, is_good)
    offsets = [offset for offset, _, _ in passage.times]
    first, last = (bisect_right(offsets, terms[place].start) - 1 for place in (places[0], places[-1]))
    times = passage.times[first][1], passage.times[last][2]
    return WordMatch(range(passage.rows[first], passage.rows[first] + 1), score, words, is_good, times)
