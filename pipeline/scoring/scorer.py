"""BLEU, METEOR, ROUGE-L and CIDEr for a set of predictions, overall and item by item."""

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib.metadata import version
from itertools import chain, islice
from typing import Self

import numpy as np
from pycocoevalcap.bleu.bleu_scorer import BleuScorer
from pycocoevalcap.rouge.rouge import Rouge

from pipeline.runtime.errors import PipelineError
from pipeline.scoring.cider import CiderD
from pipeline.scoring.java import find_java
from pipeline.scoring.meteor import Meteor
from pipeline.scoring.statistics import Statistics, mean_counts, meteor_counts
from pipeline.scoring.tokenizers import tokenize_captions, tokenizer_name
from pipeline.storage.files import digest

log = logging.getLogger(__name__)

BLEUS = ("BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4")
METRICS = (*BLEUS, "METEOR", "ROUGE-L", "CIDEr")

ReferenceCaptions = tuple[tuple[str, ...], ...]  # There is one tuple of captions for each item.
RawScores = tuple[float, Sequence[float]]  # A metric's overall score and its per-item scores, not x100.


@dataclass(frozen=True)
class Scores:
    """The scores of one set of predictions, all x100. METEOR is absent where there is no Java."""

    overall: dict[str, float]
    per_item: dict[str, dict[str, float]]
    signature: str
    statistics: Statistics = field(compare=False, repr=False)  # Intervals and paired tests use these.
    left_out: int = 0  # This many items of the split had no prediction.


class _References:
    """A set of tokenised references, with the n-gram counts that every scoring against it needs."""

    def __init__(self, captions: ReferenceCaptions, java: str | None) -> None:
        texts = list(chain.from_iterable(captions))
        self.tokenizer = tokenizer_name(texts, java)
        tokenized = iter(tokenize_captions(texts, java))
        self.captions = [tuple(islice(tokenized, len(item))) for item in captions]
        self._cider = CiderD([[caption.split() for caption in item] for item in self.captions])
        self._bleu = BleuScorer(n=len(BLEUS))
        for item in self.captions:
            self._bleu.cook_append(None, item)

    def measure(self, hypotheses: list[str]) -> dict[str, RawScores]:
        bleu, bleu_per_item = self._bleu.retest(hypotheses).compute_score(option="closest")
        rouge = [
            Rouge().calc_score([text], set(item)) if text else 0.0
            for text, item in zip(hypotheses, self.captions, strict=True)
        ]
        cider = self._cider.score(range(len(hypotheses)), [text.split() for text in hypotheses])
        return {
            **dict(zip(BLEUS, zip(bleu, bleu_per_item, strict=True), strict=True)),
            "ROUGE-L": (float(np.mean(rouge)), rouge),
            "CIDEr": (float(cider.mean()), cider.tolist()),
        }

    def bleu_counts(self) -> np.ndarray:
        """Return BLEU's counts for the hypotheses that were measured last."""
        rows = []
        for counts in self._bleu.ctest:
            length = counts["testlen"]
            _, closest = min((abs(other - length), other) for other in counts["reflen"])
            rows.append([length, closest, *counts["guess"], *counts["correct"]])
        return np.array(rows)


class Scorer:
    """Scores any number of prediction sets. Use it in a `with` block, which ends its JVM."""

    def __init__(self, java: bool = True) -> None:
        self._java = find_java() if java else None
        self._meteor: Meteor | None = None
        self._references: dict[ReferenceCaptions, _References] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._meteor:
            self._meteor.close()
            self._meteor = None

    def score(self, predictions: Mapping[str, str], references: Mapping[str, Sequence[str]]) -> Scores:
        """Score the ids in `predictions`. CIDEr's document frequencies come from those items alone."""
        _check(predictions, references)
        ids = [item_id for item_id in references if item_id in predictions]
        if self._java and not self._meteor:
            self._meteor = Meteor(self._java)  # METEOR starts first, so that it loads during tokenisation.

        captions = tuple(tuple(references[item_id]) for item_id in ids)
        if captions not in self._references:
            self._references[captions] = _References(captions, self._java)
        prepared = self._references[captions]
        hypotheses = tokenize_captions([predictions[item_id] for item_id in ids], self._java)
        measured = self._measure(hypotheses, prepared)

        names = [name for name in METRICS if name in measured]
        return Scores(
            overall={name: 100 * measured[name][0] for name in names},
            per_item={
                item_id: {name: 100 * measured[name][1][row] for name in names}
                for row, item_id in enumerate(ids)
            },
            signature=self._signature(prepared),
            statistics=self._statistics(ids, hypotheses, prepared, measured),
        )

    def _measure(self, hypotheses: list[str], references: _References) -> dict[str, RawScores]:
        if not self._meteor:
            return references.measure(hypotheses)
        with ThreadPoolExecutor(1) as pool:
            others = pool.submit(references.measure, hypotheses)  # They run while METEOR does.
            try:
                meteor = self._meteor.score(list(zip(hypotheses, references.captions, strict=True)))
            except BaseException:
                self.close()  # Otherwise the next call would read this call's remaining answers.
                raise
        return {**others.result(), "METEOR": meteor}

    def _statistics(
        self, ids: list[str], hypotheses: list[str], references: _References, measured: dict[str, RawScores]
    ) -> Statistics:
        counts = {"BLEU": references.bleu_counts()}
        if self._meteor:
            pairs = list(zip(hypotheses, references.captions, strict=True))
            counts["METEOR"] = meteor_counts(self._meteor.statistics(pairs))
        counts |= {name: mean_counts(measured[name][1]) for name in ("ROUGE-L", "CIDEr")}
        items = zip(ids, references.captions, strict=True)
        keys = tuple(digest(item_id, sorted(captions), references.tokenizer) for item_id, captions in items)
        return Statistics(keys, counts)

    def _signature(self, references: _References) -> str:
        settings = {
            "pycocoevalcap": version("pycocoevalcap"),
            "tokenizer": references.tokenizer,
            "meteor": "1.5-en" if self._java else "none",
            "cider": "D",
            "items": len(references.captions),
            "references": sum(map(len, references.captions)),
            "scale": 100,
        }
        return "|".join(f"{name}:{value}" for name, value in settings.items())


def _check(predictions: Mapping[str, str], references: Mapping[str, Sequence[str]]) -> None:
    if not predictions:
        raise PipelineError("There are no predictions to score. Choose a split that has items.")
    missing = [item_id for item_id in predictions if not references.get(item_id)]
    if missing:
        raise PipelineError(
            f"{len(missing)} of {len(predictions)} predicted items have no reference caption, such as "
            f"{missing[0]!r}. Give them captions, or leave them out of the predictions."
        )
    if len(predictions) == 1:
        log.warning(
            "CIDEr is 0 for a single item, since it weighs words by how few of the scored items use them. "
            "Score a whole split."
        )
