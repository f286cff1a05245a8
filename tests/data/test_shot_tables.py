from collections import Counter

import pytest

from data.errors import DataError
from data.readers import read_corpus, read_footage
from pipeline.storage.spreadsheets import write_spreadsheet

INDEX = ("file", "start", "end", "caption", "checked", "model_caption")


def table(folder, header, rows, name="shots.csv"):
    write_spreadsheet(folder / name, header, rows)
    return folder / name


@pytest.mark.parametrize("name", ["shots.csv", "shots.xlsx"])
def test_only_checked_and_edited_rows_of_an_index_count(tmp_path, name):
    rows = [
        ("as it was", None, "as it was"),
        ("It\u2019s  as it was ", "FALSE", "It's as it was"),
        ("right", "x", "right"),
        ("=right too", "TRUE", "=right too"),
        ("A man", None, "a man"),
        ("typed again", None, None),
        (None, "x", "removed"),
    ]
    corpus = read_corpus(
        table(tmp_path, INDEX, [("a.mp4", n, n + 1, *row) for n, row in enumerate(rows)], name)
    )
    assert corpus.format == "index"
    captions = {item.start: item.captions for item in corpus.items}
    assert captions == {2: ("right",), 3: ("=right too",), 4: ("A man",), 5: ("typed again",)}


def test_an_index_that_nobody_went_through_and_an_unclear_mark_are_refused(tmp_path):
    with pytest.raises(DataError, match="None of the 1 captions .* Correct some"):
        read_corpus(table(tmp_path, INDEX, [("a.mp4", 0, 1, "a man", None, "a man")]))
    with pytest.raises(DataError, match="row 2: 'maybe' in `checked`"):
        read_corpus(table(tmp_path, INDEX, [("a.mp4", 0, 1, "a man", "maybe", "a man")]))


def test_a_column_checked_means_nothing_in_an_ordinary_table(tmp_path):
    assert read_corpus(table(tmp_path, INDEX[:-1], [("a.mp4", 0, 1, "a man", "no")])).items[0].captions


def clips_of(videos, count, *more):
    return [
        (f"{video}.mp4", 4 * n, 4 * n + 4, "a man", *more) for video in range(videos) for n in range(count)
    ]


def test_one_long_video_is_split_by_stretches_of_time(tmp_path):
    items = read_corpus(table(tmp_path, INDEX[:4], clips_of(1, 900))).items
    assert len({(item.start // 120, item.split) for item in items}) == 30
    counts = Counter(item.split for item in items)
    assert counts["train"] > 500 and counts["val"] and counts["test"]
    fewer = read_corpus(table(tmp_path, INDEX[:4], clips_of(1, 900)[::7])).items
    assert set(fewer) <= set(items)  # rows that are checked later move no others


def test_enough_videos_and_typed_groups_stay_whole(tmp_path):
    assert len({item.group for item in read_corpus(table(tmp_path, INDEX[:4], clips_of(3, 99))).items}) == 3
    rows = clips_of(2, 99, "one film")
    assert {item.group for item in read_corpus(table(tmp_path, [*INDEX[:4], "group"], rows)).items} == {
        "one film"
    }
    assert (
        len({item.group for item in read_corpus(table(tmp_path, INDEX, clips_of(3, 99, "x", ""))).items}) > 3
    )


@pytest.mark.parametrize(
    ("header", "times"),
    [
        (("file", "start", "end"), (1, 2.5)),
        (("Video", "In", "Out"), ("0:01", "0:02.5")),
        (("path", "span"), ("[1, 2.5]",)),
    ],
)
def test_files_and_times_need_no_captions(tmp_path, header, times, caplog):
    [item] = read_corpus(table(tmp_path, header, [("a.mp4", *times)])).items
    assert (item.media, item.start, item.end, item.captions) == ("a.mp4", 1, 2.5, ())
    assert "caption" not in caplog.text


def test_footage_is_a_folders_media_or_all_the_rows_of_a_table(tmp_path):
    for name in ("a.mp4", "b.mp4", "work/demo/c.mp4"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    sheet = table(
        tmp_path, INDEX, [("a.mp4", 0, 1, "a man", "x", "a man"), ("a.mp4", 1, 2, "a dog", None, "a dog")]
    )
    assert [item.media for item in read_footage(tmp_path, None, None, tmp_path / "work").items] == [
        "a.mp4",
        "b.mp4",
    ]
    assert [(item.start, item.captions) for item in read_footage(sheet, None, None, tmp_path).items] == [
        (0, ()),
        (1, ()),
    ]


def test_a_list_of_shots_does_not_take_its_folders_place(tmp_path):
    (tmp_path / "a.mp4").touch()
    table(tmp_path, INDEX[:3], [("a.mp4", 0, 1)])
    assert read_corpus(tmp_path).format == "media"
