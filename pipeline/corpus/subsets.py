"""Parts of a data set: a fixed subset for a quick trial, and the folds of cross-validation."""

import random
from collections.abc import Collection
from dataclasses import dataclass, replace

from data.corpus import SPLITS, Corpus, Item
from data.splits import position
from pipeline.runtime.errors import PipelineError


@dataclass(frozen=True)
class Subset:
    """The flags --limit, --folds and --fold, each 0 where it is not given."""

    limit: int = 0
    folds: int = 0
    fold: int = 0  # Folds count from 1.

    def __post_init__(self) -> None:
        if self.limit < 0:
            raise PipelineError(f"--limit must be a positive number of items, not {self.limit}.")
        if self.folds < 0 or self.folds == 1:
            raise PipelineError(f"--folds must be 2 or more, not {self.folds}.")
        if not 0 <= self.fold <= self.folds:
            raise PipelineError(
                f"--fold cannot be {self.fold}. It counts from 1 to --folds, as in --fold 2 --folds 5."
            )

    def given(self) -> dict[str, int]:
        return {name: value for name, value in vars(self).items() if value}

    def of(self, corpus: Corpus, present: Collection[str] = (), *, needs_splits: bool = True) -> Corpus:
        """Return this part of the corpus. `present` names the media files that exist."""
        if self.folds:  # Cross-validation never reads the test split.
            corpus = replace(corpus, items=tuple(item for item in corpus.items if item.split != "test"))
        if self.limit:
            splits = {item.split for item in corpus.items}
            if needs_splits and self.limit < len(splits) and any(item.captions for item in corpus.items):
                raise PipelineError(f"--limit {self.limit} leaves a split empty. Use at least {len(splits)}.")
            corpus = first_items(corpus, self.limit, present)
        return with_fold_as_test(corpus, self.fold, self.folds) if self.fold else corpus


def first_items(corpus: Corpus, limit: int, present: Collection[str]) -> Corpus:
    """Take two items of each split, and the rest in proportion. A larger limit only adds items."""

    def is_unusable(item: Item) -> tuple[bool, bool]:
        return item.media not in present, not item.captions

    splits = [items for split in SPLITS if (items := corpus.split(split))]
    order = {}
    for items in splits:
        for rank, item in enumerate(sorted(items, key=lambda item: (is_unusable(item), position(item.id)))):
            order[item.id] = (rank > 0, is_unusable(item), rank > 1, rank / len(items))
    kept = set(sorted(order, key=order.__getitem__)[:limit])
    return replace(corpus, items=tuple(item for item in corpus.items if item.id in kept))


def with_fold_as_test(corpus: Corpus, fold: int, folds: int) -> Corpus:
    """Hold out one fold of the training split. Clips of one source video stay together."""
    groups = sorted({item.group or item.id for item in corpus.split("train") if item.captions})
    if len(groups) < folds:
        raise PipelineError(
            f"--folds {folds} is more than the training split's {len(groups)} captioned source videos. "
            "Give fewer folds, or more data."
        )
    random.Random(0).shuffle(groups)
    held_out = set(groups[fold - 1 :: folds])
    items = (
        replace(item, split="test") if item.split == "train" and (item.group or item.id) in held_out else item
        for item in corpus.items
    )
    return replace(corpus, items=tuple(items))
