from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from data.corpus import SPLITS
from data.readers import read_corpus
from data.splits import make_splits, split_in_name

MANY = [f"clip{number}" for number in range(200)]


def test_made_splits_are_about_80_10_10():
    counts = Counter(make_splits(map(str, range(5000))).values())
    assert [counts[split] for split in SPLITS] == pytest.approx([4000, 500, 500], rel=0.12)


@given(st.lists(st.text()))
def test_splits_stay_put_as_groups_are_added(added):
    assert make_splits(MANY).items() <= make_splits(added + MANY[::-1]).items()


@given(st.sets(st.text(), min_size=3))
def test_three_groups_fill_every_split(groups):
    splits = make_splits(groups)
    assert (set(splits), set(splits.values())) == (groups, set(SPLITS))


@pytest.mark.parametrize(
    "header, row",
    [
        ("video,start", "{0}.mp4,{1}"),
        ("video,group", "{0}-{1}.mp4,{0}"),
        ("path,video_id", "{0}-{1}.mp4,{0}"),
    ],
)
def test_the_clips_of_one_source_stay_together(tmp_path, header, row):
    rows = "".join(f"{row.format(source, part)},{source}\n" for source in MANY[:40] for part in range(3))
    (tmp_path / "clips.csv").write_text(f"{header},caption\n{rows}")
    items = read_corpus(tmp_path).items
    assert len(items) == 120
    assert {item.split for item in items} == set(SPLITS)
    assert len({(item.captions, item.split) for item in items}) == 40


def test_splits_do_not_depend_on_where_the_media_are(tmp_path):
    (tmp_path / "clips.csv").write_text("video,text\n" + "".join(f"{name}.mp4,a cat\n" for name in MANY))
    before = [(item.id, item.split) for item in read_corpus(tmp_path).items]
    (tmp_path / "videos").mkdir()
    for name in MANY:
        (tmp_path / "videos" / f"{name}.mp4").touch()
    assert [(item.id, item.split) for item in read_corpus(tmp_path).items] == before


@pytest.mark.parametrize(
    "name, split",
    [("captions_val2017", "val"), ("Flickr_8k.devImages", "val"), ("train_val", None), ("latest", None)],
)
def test_the_split_in_a_files_name(name, split):
    assert split_in_name(name) == split
