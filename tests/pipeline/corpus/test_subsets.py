from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from data.corpus import Corpus, Item
from pipeline.corpus.subsets import Subset
from pipeline.runtime.errors import PipelineError

SPLITS = ["train"] * 80 + ["val"] * 5 + ["test"] * 15
ITEMS = [Item(f"c{n}", f"c{n}.mp4", split, ("a cat",), group=f"v{n // 4}") for n, split in enumerate(SPLITS)]
CORPUS, PRESENT = Corpus("table", Path(), tuple(ITEMS)), {item.media for item in ITEMS[::2]}


def test_a_larger_limit_only_adds_items_and_takes_absent_files_last():
    chosen = [set(Subset(limit).of(CORPUS, PRESENT).items) for limit in range(3, 101)]
    assert all(smaller < larger for smaller, larger in zip(chosen, chosen[1:], strict=False))
    assert Counter(item.split for item in chosen[6 - 3]) == {"train": 2, "val": 2, "test": 2}
    assert {item.media for item in chosen[50 - 3]} == PRESENT


def test_folds_keep_a_source_videos_clips_together_and_cover_the_training_split():
    folds = [Subset(folds=3, fold=fold).of(CORPUS) for fold in (1, 2, 3)]
    held_out = [item.id for fold in folds for item in fold.split("test")]
    assert sorted(held_out) == sorted(item.id for item in CORPUS.split("train"))
    for fold in folds:
        assert not {item.group for item in fold.split("train")} & {item.group for item in fold.split("test")}
        assert fold.split("val") == CORPUS.split("val")


def test_only_a_command_that_uses_splits_needs_an_item_of_each():
    assert len(Subset(1).of(CORPUS, PRESENT, needs_splits=False).items) == 1
    footage = replace(CORPUS, items=tuple(replace(item, captions=()) for item in ITEMS))
    assert len(Subset(2).of(footage, PRESENT).items) == 2
    with pytest.raises(PipelineError, match="leaves a split empty"):
        Subset(2).of(CORPUS, PRESENT)
