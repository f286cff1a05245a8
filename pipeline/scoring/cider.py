"""CIDEr-D (Vedantam, Zitnick and Parikh, 2015) against a fixed set of references.

The references are indexed once, by item and n-gram. A hypothesis is then compared only with references that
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
CHUNK = 4096  # Hypotheses are scored in chunks of this size, to bound the memory that their matches take.
UNSEEN = -1


@dataclass(frozen=True)
class _Terms:
    """The tf-idf vectors of some sentences for one n-gram order: a row for each n-gram of each sentence."""

    sentence: np.ndarray
    gram: np.ndarray
    weight: np.ndarray
    unit_weight: np.ndarray  # This is `weight` divided by the norm of its sentence's vector.

    def take(self, rows: np.ndarray) -> "_Terms":
        return _Terms(self.sentence[rows], self.gram[rows], self.weight[rows], self.unit_weight[rows])


@dataclass(frozen=True)
class _Grams:
    """The n-grams of one order in some sentences.

    `prefix` and `last` have a row for each distinct n-gram, and that row's index is the n-gram's id. They
    hold the id of its first n - 1 tokens and of its last token. The other arrays have a row for each n-gram
    of each sentence, with the sentence's index, the n-gram's id and its count in that sentence.
    """

    prefix: np.ndarray
    last: np.ndarray
    sentence: np.ndarray
    gram: np.ndarray
    count: np.ndarray

    def weighted(self, idf: np.ndarray) -> _Terms:
        weight = self.count * idf[self.gram]
        norm = np.sqrt(np.bincount(self.sentence, weight**2))
        return _Terms(self.sentence, self.gram, weight, weight / np.where(norm > 0, norm, 1)[self.sentence])


@dataclass(frozen=True)
class _ReferenceGrams:
    """The references' n-grams of one order."""

    codes: np.ndarray  # Sorted (prefix, last token) pairs. An n-gram's id is its index here.
    idf: np.ndarray  # The idf of each n-gram id. UNSEEN selects one extra value at the end.
    keys: np.ndarray  # Sorted (item, n-gram) pairs, one for each row of `terms`.
    terms: _Terms


class CiderD:
    """CIDEr-D on pycocoevalcap's raw scale, with the document frequencies of the given references.

    `references[item][caption]` is a sequence of tokens, which may be words or numbers.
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
        """Score each hypothesis against the references of its item. An item may be repeated."""
        rows = np.asarray(items, dtype=np.int64)
        if len(rows) != len(hypotheses):
            raise ValueError(f"{len(rows)} items were given for {len(hypotheses)} hypotheses")
        if ((rows < 0) | (rows >= len(self._sizes))).any():
            raise IndexError(f"items are numbered 0 to {len(self._sizes) - 1}")
        totals = self._totals(rows, hypotheses, excluded=np.full(len(rows), -1))
        return totals / np.maximum(self._sizes[rows], 1)

    def consensus(self) -> list[np.ndarray]:
        """Score each reference against its item's other references. An item's only reference scores 1."""
        totals = self._totals(self._item_of, self._captions, excluded=np.arange(len(self._captions)))
        others = self._sizes[self._item_of] - 1
        scores = np.where(others > 0, totals / np.maximum(others, 1), 1.0)
        return np.split(scores, np.cumsum(self._sizes)[:-1])

    def expected(
        self, hypotheses: Sequence[Tokens], others: Sequence[Tokens], weights: np.ndarray
    ) -> np.ndarray:
        """Return each hypothesis's expected score against `others`, which are weighted by `weights`."""
        sentences, count = [*hypotheses, *others], len(hypotheses)
        lengths, totals = _bigram_counts(sentences), np.zeros(count)
        for grams, terms, _ in self._weigh(sentences):
            hyp, ref = terms.take(terms.sentence < count), terms.take(terms.sentence >= count)
            # Occurrences of an n-gram that clipping and the length penalty treat alike are summed first.
            alike = grams.count[terms.sentence >= count] * (lengths.max() + 1) + lengths[ref.sentence]
            _, first, group = np.unique(_pair(ref.gram, alike), return_index=True, return_inverse=True)
            summed = np.bincount(group, ref.unit_weight * weights[ref.sentence - count])
            ref = replace(ref.take(first), unit_weight=summed)
            hyp_rows, ref_rows = _matches(hyp.gram, ref.gram)
            hyp, ref = hyp.take(hyp_rows), ref.take(ref_rows)
            similarity = _similarity(hyp, ref, lengths[hyp.sentence] - lengths[ref.sentence])
            totals += np.bincount(hyp.sentence, similarity, minlength=count)
        return totals * SCALE / ORDERS

    def _weigh(self, sentences: Sequence[Tokens]) -> Iterator[tuple[_Grams, _Terms, np.ndarray]]:
        """Yield, for each order, the sentences' n-grams, their tf-idf terms and their ids in the index."""
        index_ids = np.zeros(1, dtype=np.int64)
        # Unseen tokens count toward the norm, so they need ids too. They get them in a copy of the table.
        for grams, index in zip(_count_grams(sentences, dict(self._token_ids)), self._indexes, strict=True):
            index_ids = _lookup(index.codes, _pair(index_ids[grams.prefix], grams.last))
            yield grams, grams.weighted(index.idf[index_ids]), index_ids

    def _index(self, grams: _Grams) -> _ReferenceGrams:
        keys = _pair(self._item_of[grams.sentence], grams.gram)
        by_key = np.argsort(keys, kind="stable")
        keys = keys[by_key]
        first_in_item = np.diff(keys, prepend=-1) != 0
        frequency = np.bincount(grams.gram[by_key][first_in_item], minlength=len(grams.last))
        # An n-gram that no reference has weighs as much as one that a single item has.
        idf = np.log(np.count_nonzero(self._sizes) / np.append(frequency, 1))
        return _ReferenceGrams(_pair(grams.prefix, grams.last), idf, keys, grams.weighted(idf).take(by_key))

    def _totals(self, items: np.ndarray, hypotheses: Sequence[Tokens], excluded: np.ndarray) -> np.ndarray:
        """Sum each hypothesis's similarities to its item's references, skipping its `excluded` reference."""
        totals = np.zeros(len(items))
        for start in range(0, len(items), CHUNK):
            part = slice(start, start + CHUNK)
            totals[part] = self._chunk_totals(items[part], hypotheses[part], excluded[part])
        return totals * SCALE / ORDERS

    def _chunk_totals(
        self, items: np.ndarray, hypotheses: Sequence[Tokens], excluded: np.ndarray
    ) -> np.ndarray:
        lengths = _bigram_counts(hypotheses)
        totals = np.zeros(len(items))
        for (_, terms, index_ids), index in zip(self._weigh(hypotheses), self._indexes, strict=True):
            terms = terms.take(index_ids[terms.gram] != UNSEEN)
            hyp_rows, reference_rows = _matches(
                _pair(items[terms.sentence], index_ids[terms.gram]), index.keys
            )
            hyp, reference = terms.take(hyp_rows), index.terms.take(reference_rows)

            similarity = _similarity(
                hyp, reference, lengths[hyp.sentence] - self._lengths[reference.sentence]
            )
            similarity[reference.sentence == excluded[hyp.sentence]] = 0
            totals += np.bincount(hyp.sentence, similarity, minlength=len(items))
        return totals


def _similarity(hyp: _Terms, reference: _Terms, length_gap: np.ndarray) -> np.ndarray:
    """Return each row's term of the cosine, clipped so that repeating an n-gram earns nothing extra."""
    clipping = np.minimum(1, reference.weight / np.where(hyp.weight > 0, hyp.weight, 1))
    penalty = np.exp(-(length_gap**2) / (2 * LENGTH_SIGMA**2))
    return clipping * hyp.unit_weight * reference.unit_weight * penalty


def _count_grams(sentences: Sequence[Tokens], token_ids: dict[Hashable, int]) -> list[_Grams]:
    """Count the sentences' n-grams for each order. New tokens are added to `token_ids`."""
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


def _lookup(table: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the index of each value in a sorted table, or UNSEEN."""
    indices = np.searchsorted(table, values)
    return np.where(np.searchsorted(table, values, side="right") > indices, indices, UNSEEN)


def _matches(values: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return every (i, j) with values[i] == table[j], for a sorted table."""
    first = np.searchsorted(table, values)
    counts = np.searchsorted(table, values, side="right") - first
    rows = np.repeat(np.arange(len(values)), counts)
    return rows, np.arange(len(rows)) + (first + counts - np.cumsum(counts))[rows]
