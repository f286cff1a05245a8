"""reelcap's scoring beside pycocoevalcap's stock classes, on the same captions. Needs Java.

python benchmarks/scoring.py DATASET [--split test] [--only cider]

Each prediction set takes another one of every item's captions, and the rest serve as references.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from data.readers import read_corpus
from data.tokens import tokenize
from pipeline.scoring.cider import CiderD
from pipeline.scoring.scorer import METRICS, Scorer

SETS = 6
CIDER_REPEATS = 3

Predictions = dict[str, str]
References = dict[str, tuple[str, ...]]
Result = TypeVar("Result")


def timed(work: Callable[[], Result], repeats: int = 1) -> tuple[float, Result]:
    """The shortest of some runs."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def report(work: str, stock_seconds: float, seconds: float, difference: float) -> None:
    print(
        f"{work}: stock {stock_seconds:.3f} s, reelcap {seconds:.3f} s, {stock_seconds / seconds:.1f}x; "
        f"largest difference {difference:.1e}"
    )


def compare_cider(sets: list[Predictions], references: References) -> None:
    tokenized = [[tokenize(caption) for caption in captions] for captions in references.values()]
    hypotheses = [tokenize(sets[0][item_id]) for item_id in references]
    stock_references = {row: [" ".join(tokens) for tokens in item] for row, item in enumerate(tokenized)}
    stock_hypotheses = {row: [" ".join(tokens)] for row, tokens in enumerate(hypotheses)}

    stock_seconds, (_, expected) = timed(
        lambda: Cider().compute_score(stock_references, stock_hypotheses), CIDER_REPEATS
    )
    indexing, cider = timed(lambda: CiderD(tokenized))
    seconds, scores = timed(lambda: cider.score(range(len(hypotheses)), hypotheses), CIDER_REPEATS)
    report("CIDEr-D", stock_seconds, seconds, np.abs(scores - expected).max())
    print(f"  not counted: {indexing:.3f} s to index the references, which a training run does once")


def stock_scores(predictions: Predictions, references: References) -> list[float]:
    tokenize_all = PTBTokenizer().tokenize
    truth = tokenize_all({key: [{"caption": text} for text in texts] for key, texts in references.items()})
    guesses = tokenize_all({key: [{"caption": text}] for key, text in predictions.items()})
    bleus, _ = Bleu(4).compute_score(truth, guesses, verbose=0)
    others = [metric().compute_score(truth, guesses)[0] for metric in (Meteor, Rouge, Cider)]
    return [100 * score for score in (*bleus, *others)]


def own_scores(sets: list[Predictions], references: References) -> list[list[float]]:
    with Scorer() as scorer:
        results = [scorer.score(predictions, references).overall for predictions in sets]
    return [[overall[name] for name in METRICS] for overall in results]


def compare_sets(sets: list[Predictions], references: References) -> None:
    stock_seconds, expected = timed(lambda: [stock_scores(predictions, references) for predictions in sets])
    seconds, scores = timed(lambda: own_scores(sets, references))
    report(
        f"{len(sets)} prediction sets", stock_seconds, seconds, np.abs(np.subtract(scores, expected)).max()
    )


COMPARISONS = {"cider": compare_cider, "sets": compare_sets}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--only", choices=COMPARISONS)
    options = parser.parse_args()

    items = [item for item in read_corpus(options.dataset).split(options.split) if len(item.captions) > SETS]
    if not items:
        parser.error(f"no {options.split} item has more than {SETS} captions; use MSVD or MSR-VTT")
    sets = [{item.id: item.captions[number] for item in items} for number in range(SETS)]
    references = {item.id: item.captions[SETS:] for item in items}
    print(f"{len(items)} items, {sum(map(len, references.values()))} references")
    for name in [options.only] if options.only else COMPARISONS:
        COMPARISONS[name](sets, references)


if __name__ == "__main__":
    main()
