import json

import pytest

from data.inspection import inspect_corpus
from data.readers import id_aliases, read_corpus
from pipeline.upkeep.inspection import format_inspection

TABLE = """video,start,end,caption,split
leak.mp4,,,a cat,train
leak.mp4,,,a kitten,test
long.mp4,0,5,a dog,train
long.mp4,0,5,a puppy,train
long.mp4,5,9,a bird,test
gone.mp4,,,,val
"""


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "captions.csv").write_text(TABLE)
    for name in ("leak.mp4", "long.mp4", "extra.mp4"):
        (tmp_path / name).touch()
    return read_corpus(tmp_path)


def test_every_finding_is_listed(corpus):
    assert json.loads(json.dumps(inspect_corpus(corpus))) == {
        "format": "table",
        "media_root": str(corpus.media_root),
        "splits": {
            "train": {"items": 2, "captions": 3},
            "val": {"items": 1, "captions": 0},
            "test": {"items": 2, "captions": 2},
        },
        "missing_media": 1,
        "missing_media_ids": ["gone"],
        "media_without_captions": ["extra.mp4"],
        "left_out": {},
        "items_without_captions": ["gone"],
        "items_in_two_splits": ["leak"],
        "sources_in_two_splits": ["leak", "long"],
    }


def test_an_item_in_two_splits_keeps_its_id_where_it_is_scored(corpus):
    assert [(item.id, item.split, item.captions) for item in corpus.items[:2]] == [
        ("leak@train", "train", ("a cat",)),
        ("leak", "test", ("a kitten",)),
    ]


def test_the_terminal_form(corpus):
    lines = [" ".join(line.split()) for line in format_inspection(inspect_corpus(corpus)).splitlines()]
    assert {"train 2 3", "val 1 0 (no references)", "Items in two splits: 1 (leak)"} <= set(lines)


@pytest.mark.parametrize(
    "name, format, counts, missing",
    [
        ("msrvtt-800", "msr-vtt", [(600, 12_000), (50, 1000), (150, 3000)], 0),
        ("flickr8k", "flickr8k", [(6000, 30_000), (1000, 5000), (1000, 5000)], 0),
        ("msvd", "msvd", [(1200, 48_774), (100, 4290), (670, 27_763)], 1954),
        ("msvd/video_corpus_val.csv", "msvd", [(0, 0), (100, 4291), (0, 0)], 98),
        ("charades", "charades", [(0, 0), (0, 0), (1863, 4537)], 1863),
    ],
)
def test_published_counts(real_data, name, format, counts, missing):
    summary = inspect_corpus(read_corpus(real_data / name))
    assert [(split["items"], split["captions"]) for split in summary["splits"].values()] == counts
    assert (summary["format"], summary["missing_media"]) == (format, missing)


def test_msvd_clip_names_alone_give_the_standard_split(real_data, tmp_path):
    standard = {item.id: item.split for item in read_corpus(real_data / "msvd").items}
    (tmp_path / "AllVideoDescriptions.txt").write_text("".join(f"{name} a cat\n" for name in standard))
    assert {item.id: item.split for item in read_corpus(tmp_path).items} == standard


def test_published_msvd_predictions_name_the_test_split(real_data):
    path = real_data / "msvd/sents_test_lc_nopunc.txt"
    aliases = id_aliases(path)
    predictions = json.loads((real_data / "scores/msvd_test_a.json").read_text())
    assert {aliases[row["image_id"]] for row in predictions} == {item.id for item in read_corpus(path).items}
