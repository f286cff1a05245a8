"""CIDEr-D (Vedantam, Zitnick and Parikh, 2015) against a fixed set of references.

The references are indexed once, by item and n-gram. A hypothesis then meets only the references that
share an n-gram with it, and a whole batch is scored in a few array operations.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

Tokens = Sequence[Hashable]

ORDERS = 4
LENGTH_SIGMA = 6.0
SCALE = 10.0
CHUNK = 4096  # hypotheses at a time: bounds the memory that their matches take
UNSEEN = -1


@dataclass(frozen=True)
class _Terms:
    """The tf-idf vectors of some sentences for one n-gram order: a row for each n-gram of each sentence."""

    sentence: np.ndarray
    gram: np.ndarray
    weight: np.ndarray
    unit_weight: np.ndarray  # the weight over its sentence's norm

    def take(self, rows: np.ndarray) -> "_Terms":
        return _Terms(self.sentence[rows], self.gram[rows], self.weight[rows], self.unit_weight[rows])


@dataclass(frozen=True)
class _Grams:
    """The n-grams of one order in some sentences, numbered by their place in `prefix` and `last`."""

    prefix: np.ndarray  # for each distinct n-gram: the number of its first n - 1 tokens, one order down
    last: np.ndarray  # and its last token
    sentence: np.ndarray  # for each n-gram of each sentence: the sentence,
    gram: np.ndarray  # the n-gram's number
    count: np.ndarray  # and how often it occurs there

    def weighted(self, idf: np.ndarray) -> _Terms:
        weight = self.count * idf[self.gram]
        norm = np.sqrt(np.bincount(self.sentence, weight**2))
        return _Terms(self.sentence, self.gram, weight, weight / np.where(norm > 0, norm, 1)[self.sentence])


@dataclass(frozen=True)
class _Index:
    """The references' n-grams of one order."""

    codes: np.ndarray  # sorted pairs of (prefix, last token); an n-gram's number is its place here
    idf: np.ndarray  # by that number, with one more value at the end, which UNSEEN selects
    keys: np.ndarray  # sorted pairs of (item, n-gram), one for each row of `terms`
    terms: _Terms


class CiderD:
    """Scores on pycocoevalcap's raw scale, with the document frequencies of the references given here.

    `references` is item -> caption -> tokens. Tokens may be words or numbers.
    """

    def __init__(self, references: Sequence[Sequence[Tokens]]) -> None:
        self._captions = list(chain.from_iterable(references))
        if not self._captions:
            raise ValueError("CIDEr-D needs at least one reference caption")
        self._sizes = np.array([len(captions) for captions in references])
        self._item_of = np.repeat(np.arange(len(references)), self._sizes)
        self._lengths = _bigram_counts(self._captions)
        self._token_ids: dict[Hashable, int] = {}
        self._indexes = [self._index(grams) for grams in _count_grams(self._captions, self._token_ids)]

    def score(self, items: Sequence[int], hypotheses: Sequence[Tokens]) -> np.ndarray:
        """Each hypothesis against the references of its item. An item may occur any number of times."""
        rows = np.asarray(items, dtype=np.int64)
        if len(rows) != len(hypotheses):
            raise ValueError(f"{len(rows)} items were given for {len(hypotheses)} hypotheses")
        if ((rows < 0) | (rows >= len(self._sizes))).any():
            raise IndexError(f"items are numbered 0 to {len(self._sizes) - 1}")
        totals = self._totals(rows, hypotheses, without=np.full(len(rows), -1))
        return totals / np.maximum(self._sizes[rows], 1)

    def consensus(self) -> list[np.ndarray]:
        """For each item, each reference against the item's other references; 1 where there is no other."""
        totals = self._totals(self._item_of, self._captions, without=np.arange(len(self._captions)))
        others = self._sizes[self._item_of] - 1
        scores = np.where(others > 0, totals / np.maximum(others, 1), 1.0)
        return np.split(scores, np.cumsum(self._sizes)[:-1])

    def expected(
        self, hypotheses: Sequence[Tokens], others: Sequence[Tokens], shares: np.ndarray
    ) -> np.ndarray:
        """Each hypothesis against other references than those given here, each of which has its share."""
        sentences, count = [*hypotheses, *others], len(hypotheses)
        lengths, totals = _bigram_counts(sentences), np.zeros(count)
        for grams, terms, _ in self._weigh(sentences):
            own, theirs = terms.take(terms.sentence < count), terms.take(terms.sentence >= count)
            # Uses of an n-gram that clipping and the length penalty treat alike are added up beforehand.
            alike = grams.count[terms.sentence >= count] * (lengths.max() + 1) + lengths[theirs.sentence]
            _, first, group = np.unique(_pair(theirs.gram, alike), return_index=True, return_inverse=True)
            summed = np.bincount(group, theirs.unit_weight * shares[theirs.sentence - count])
            theirs = replace(theirs.take(first), unit_weight=summed)
            own_rows, their_rows = _matches(own.gram, theirs.gram)
            own, theirs = own.take(own_rows), theirs.take(their_rows)
            similarity = _similarity(own, theirs, lengths[own.sentence] - lengths[theirs.sentence])
            totals += np.bincount(own.sentence, similarity, minlength=count)
        return totals * SCALE / ORDERS

    def _weigh(self, sentences: Sequence[Tokens]) -> Iterator[tuple[_Grams, _Terms, np.ndarray]]:
        """For each order: the sentences' n-grams, their terms, and the n-grams' numbers in the index."""
        known = np.zeros(1, dtype=np.int64)
        # A copy, since unseen tokens need numbers too: they match no reference, but count towards the norm.
        for grams, index in zip(_count_grams(sentences, dict(self._token_ids)), self._indexes, strict=True):
            known = _places(index.codes, _pair(known[grams.prefix], grams.last))
            yield grams, grams.weighted(index.idf[known]), known

    def _index(self, grams: _Grams) -> _Index:
        keys = _pair(self._item_of[grams.sentence], grams.gram)
        by_key = np.argsort(keys, kind="stable")
        keys = keys[by_key]
        first_in_item = np.diff(keys, prepend=-1) != 0
        frequency = np.bincount(grams.gram[by_key][first_in_item], minlength=len(grams.last))
        # An n-gram that no reference has weighs as much as one that a single item has.
        idf = np.log(np.count_nonzero(self._sizes) / np.append(frequency, 1))
        return _Index(_pair(grams.prefix, grams.last), idf, keys, grams.weighted(idf).take(by_key))

    def _totals(self, items: np.ndarray, hypotheses: Sequence[Tokens], without: np.ndarray) -> np.ndarray:
        """Each hypothesis's similarities, summed over its item's references but the one in `without`."""
        totals = np.zeros(len(items))
        for start in range(0, len(items), CHUNK):
            part = slice(start, start + CHUNK)
            totals[part] = self._chunk_totals(items[part], hypotheses[part], without[part])
        return totals * SCALE / ORDERS

    def _chunk_totals(
        self, items: np.ndarray, hypotheses: Sequence[Tokens], without: np.ndarray
    ) -> np.ndarray:
        lengths = _bigram_counts(hypotheses)
        totals = np.zeros(len(items))
        for (_, terms, known), index in zip(self._weigh(hypotheses), self._indexes, strict=True):
            terms = terms.take(known[terms.gram] != UNSEEN)
            own_rows, reference_rows = _matches(_pair(items[terms.sentence], known[terms.gram]), index.keys)
            own, reference = terms.take(own_rows), index.terms.take(reference_rows)

            similarity = _similarity(
                own, reference, lengths[own.sentence] - self._lengths[reference.sentence]
            )
            similarity[reference.sentence == without[own.sentence]] = 0
            totals += np.bincount(own.sentence, similarity, minlength=len(items))
        return totals


def _similarity(own: _Terms, reference: _Terms, length_gap: np.ndarray) -> np.ndarray:
    """Each row's part of a cosine, in which saying an n-gram more often than the reference earns nothing."""
    clipping = np.minimum(1, reference.weight / np.where(own.weight > 0, own.weight, 1))
    penalty = np.exp(-(length_gap**2) / (2 * LENGTH_SIGMA**2))
    return clipping * own.unit_weight * reference.unit_weight * penalty


def _count_grams(sentences: Sequence[Tokens], token_ids: dict[Hashable, int]) -> list[_Grams]:
    """The sentences' n-grams, order by order. New tokens are added to `token_ids`."""
    numbered = [token_ids.setdefault(token, len(token_ids)) for token in chain.from_iterable(sentences)]
    tokens = np.array(numbered, dtype=np.int64)
    lengths = np.array([len(sentence) for sentence in sentences])
    sentence_of = np.repeat(np.arange(len(sentences)), lengths)
    sentence_end = np.cumsum(lengths)[sentence_of]

    orders = []
    starts, gram_at = np.arange(len(tokens)), np.zeros_like(tokens)
    for offset in range(ORDERS):
        fits = starts + offset < sentence_end[starts]
        starts = starts[fits]
        codes, gram_at = np.unique(_pair(gram_at[fits], tokens[starts + offset]), return_inverse=True)
        occurrences, count = np.unique(_pair(sentence_of[starts], gram_at), return_counts=True)
        orders.append(_Grams(*_unpair(codes), *_unpair(occurrences), count))
    return orders


def _bigram_counts(sentences: Sequence[Tokens]) -> np.ndarray:
    # pycocoevalcap measures length in bigrams, so an empty sentence is as long as a single word.
    return np.array([max(len(sentence) - 1, 0) for sentence in sentences])


def _pair(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first << 32) + second


def _unpair(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return pairs >> 32, pairs & 0xFFFFFFFF


def _places(table: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Where each value stands in a sorted table, or UNSEEN."""
    places = np.searchsorted(table, values)
    return np.where(np.searchsorted(table, values, side="right") > places, places, UNSEEN)


def _matches(values: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every (i, j) with values[i] == table[j], for a sorted table."""
    first = np.searchsorted(table, values)
    counts = np.searchsorted(table, values, side="right") - first
    rows = np.repeat(np.arange(len(values)), counts)
    return rows, np.arange(len(rows)) + (first + counts - np.cumsum(counts))[rows]
