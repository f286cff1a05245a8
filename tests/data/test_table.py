import csv
import datetime
import io
import json
import os
import subprocess
import sys
import unicodedata
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data.corpus import SPLITS, Item
from data.errors import DataError
from data.limits import MAX_ANNOTATION_BYTES, MAX_CAPTION_CHARACTERS, MAX_ID_CHARACTERS
from data.readers import read_corpus, table_columns
from data.readers.times import parse_time

HEADER = ["id", "path", "caption", "split", "category", "start", "end"]
ROWS = [
    ["007", "clips/a.mp4", 'He says "stop", then; waits', "train", "talk", "1.5", "65.5"],
    ["NA", "clips/é b.mp4", "Un garçon mange\nune crème ||| brûlée", "val", "food", "", ""],
    ["007", "clips/a.mp4", "a man talks", "train", "talk", "1.5", "65.5"],
    ["-4wsuPCjDBc_5_15", "clips/c.mp4", "NA", "test", "", "0", "2.25"],
    ["a.b.c", "clips/c.mp4", "a dog runs", "test", "", "3", "1200.5"],
]
ITEMS = (
    Item("007", "clips/a.mp4", "train", (ROWS[0][2], "a man talks"), "talk", 1.5, 65.5, "clips/a"),
    Item("NA", "clips/é b.mp4", "val", (ROWS[1][2],), "food", None, None, "clips/é b"),
    Item("-4wsuPCjDBc_5_15", "clips/c.mp4", "test", ("NA",), None, 0, 2.25, "clips/c"),
    Item("a.b.c", "clips/c.mp4", "test", ("a dog runs",), None, 3, 1200.5, "clips/c"),
)


def delimited(header=HEADER, rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([header, *rows])
    return text.getvalue()


def respelt(**spellings):
    return [[spellings.get(cell, cell) for cell in row] for row in ROWS]


def workbook(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def parquet(records):
    content = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(records), content)
    return content.getvalue()


def read(folder, content, name="captions.csv", media=()):
    for path in media:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).touch()
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_corpus(folder / name).items


RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
DECIMAL_COMMAS = respelt(**{"1.5": "1,5", "65.5": "65,500", "2.25": "2,25", "1200.5": "1.200,5"})
TYPED_CELLS = respelt(**{"1.5": 1.5, "65.5": datetime.time(0, 1, 5, 500_000), "0": 0, "": None})
FORMS = {
    "plain.csv": delimited(),
    "semicolons.csv": delimited(rows=DECIMAL_COMMAS, delimiter=";"),
    "decimal commas.csv": delimited(rows=DECIMAL_COMMAS),
    "tabs.tsv": delimited(delimiter="\t"),
    "bars.txt": delimited(delimiter="|"),
    "all quoted.csv": delimited(quoting=csv.QUOTE_ALL).replace('","', '" , "'),
    "bom.csv": delimited().encode("utf-8-sig"),
    "utf-16.txt": delimited(delimiter="\t").encode("utf-16"),
    "utf-16 with no bom.csv": delimited().encode("utf-16-le"),
    "windows.csv": delimited().replace("\n", "\r\n").encode("cp1252"),
    "synonyms.csv": delimited(
        [" Clip ID", "File Name ", "SENTENCE", "Subset", "Category", "Start time (s)", "end_sec"],
        respelt(train="Training", val="dev", test="TEST"),
    ),
    "title.csv": 'sep=,\n"My clips, 2nd try\n\n' + delimited(),
    "blank rows.csv": delimited(rows=[[], ROWS[0], [""] * 7, *ROWS[1:], [" "]]),
    "joined.csv": delimited(rows=[*ROWS[:2], HEADER, *ROWS[2:]]),
    "index column.csv": delimited(["", *HEADER, ""], [[n, *row, ""] for n, row in enumerate(ROWS)]),
    "backslashes.csv": delimited().replace("clips/", ".\\clips\\"),
    "clock.csv": delimited(rows=respelt(**{"65.5": "00:01:05.5", "1.5": "0:01,5", "1200.5": "20:00.5"})),
    "timecodes.csv": delimited([*HEADER[:5], "Start Timecode", "End Timecode"]),
    "in and out.csv": delimited([*HEADER[:5], "In", "Out"], respelt(**{"65.5": "1m5.5s", "3": "PT3S"})),
    "pairs.csv": delimited(
        [*HEADER[:5], "timestamp"], [[*r[:5], r[5] and f"[{r[5]}, {r[6]}]"] for r in ROWS]
    ),
    "ranges.csv": delimited([*HEADER[:5], "Time"], [[*r[:5], r[5] and f"{r[5]} - {r[6]}"] for r in ROWS]),
    "milliseconds.csv": delimited(
        [*HEADER[:5], "start_ms", "end_ms"], [[*r[:5], *(t and 1000 * float(t) for t in r[5:])] for r in ROWS]
    ),
    "frames.csv": delimited(
        [*HEADER[:5], "start_frame", "end_frame", "fps"],
        [[*r[:5], *(t and int(20 * float(t)) for t in r[5:]), 20] for r in ROWS],
    ),
    "columns.parquet": parquet([r | {key: float(r[key] or "nan") for key in HEADER[5:]} for r in RECORDS]),
    "lines.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
    "list.json": json.dumps(RECORDS, indent=2),
    "sheet.xlsx": workbook([["Notes"]], [["My clips"], [], HEADER, *TYPED_CELLS]),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_way_to_save_a_table_gives_the_same_corpus(tmp_path, name):
    assert read(tmp_path, FORMS[name], name, {row[1] for row in ROWS}) == ITEMS
    assert read_corpus(tmp_path).items == ITEMS


TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\x00\r"), max_size=20)
CAPTIONS = st.lists(TEXT | st.text('a ",;\t\n|'), min_size=1, max_size=4)


@given(CAPTIONS, st.sampled_from(",;\t"), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_any_caption_comes_back_as_typed(tmp_path_factory, captions, delimiter, encoding):
    text = delimited(["video", "text"], [["a.mp4", caption] for caption in captions], delimiter=delimiter)
    (item,) = read(tmp_path_factory.mktemp("typed"), text.encode(encoding))
    assert item.captions == tuple(caption.strip() for caption in captions if caption.strip())


@given(st.lists(st.lists(TEXT | st.sampled_from(ROWS[0]), max_size=8), max_size=4))
def test_any_cells_are_read_or_refused_with_the_files_name(tmp_path_factory, rows):
    try:
        items = read(tmp_path_factory.mktemp("cells"), delimited(rows=rows))
    except DataError as error:
        assert "captions.csv" in str(error)
    else:
        assert all(item.id and item.split in SPLITS for item in items)


@given(st.integers(0, 10**8))
def test_every_spelling_of_a_time_is_the_same_time(milliseconds):
    seconds, rest = divmod(milliseconds, 1000)
    clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    spellings = [f"{seconds}.{rest:03}", f"{seconds},{rest:03}", f"{clock}.{rest:03}", f"{clock},{rest:03}"]
    assert {parse_time(spelling, decimal_commas=True) for spelling in spellings} == {milliseconds / 1000}


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.csv", "video,caption_1,caption_2\na.mp4,one cat,two cats\n"),
        ("a.csv", "video,captions\na.mp4,\"['one cat', 'two cats']\"\n"),
        ("a.csv", "a.mp4,one cat\na.mp4,two cats\n"),
        ("a.csv", "video_id,caption,description\na,one cat,notes\na,two cats,notes\n"),
        ("a.jsonl", '{"video": "a.mp4", "captions": ["one cat", "two cats"]}'),
        ("a.jsonl", '{"video": "a.mp4", "captions": [["one cat"], [{"text": "two cats", "score": 1}]]}'),
        ("a.csv", "video,captions\na.mp4,\"['one cat'\n 'two cats']\"\n"),
        ("a.tsv", "video\tcaptions\na.mp4\tarray(['one cat', 'two cats'], dtype='<U8')\n"),
        ("a.tsv", "video\tcaptions\na.mp4\t(np.str_('one cat'), np.str_('two cats'))\n"),
        ("a.tsv", "a.mp4\t[{'caption': 'one cat'}, {'caption': 'two cats'}]\n"),
        ("a.csv", "video,text\na.mp4,<start> one cat <end>\na.mp4,startseq two cats endseq\n"),
        (
            "a.csv",
            "videoid,contentUrl,duration,name\na,http://x/1,PT00H00M03S,one cat\na,http://x/1,,two cats\n",
        ),
    ],
)
def test_other_layouts(tmp_path, name, content):
    (item,) = read(tmp_path, content, name, ["a.mp4"])
    assert (item.id, item.media, item.captions) == ("a", "a.mp4", ("one cat", "two cats"))


def test_a_quote_in_a_scripts_tsv_is_just_a_quote(tmp_path):
    items = read(tmp_path, 'video\ttext\na.mp4\t"Stop" he says\nb.mp4\ta 5" nail\n')
    assert [item.captions for item in items] == [('"Stop" he says',), ('a 5" nail',)]


def test_a_workbook_id_keeps_the_zeros_that_it_shows(tmp_path):
    book = openpyxl.load_workbook(io.BytesIO(workbook([["id", "text"], [7, "a cat"], [8.0, "a dog"]])))
    book.worksheets[1]["A2"].number_format = "000"
    book.save(tmp_path / "a.xlsx")
    assert [item.id for item in read_corpus(tmp_path).items] == ["007", "8"]


def test_ids_come_from_file_names_and_times(tmp_path):
    rows = [
        "v/a.b.c.mp4,,",
        "x/1.mp4,,",
        "y/1.mp4,,",
        "long.mp4,0,2.5",
        "long.mp4,1:05,",
        "z.mp4,,",
        "z.avi,,",
    ]
    items = read(tmp_path, "video,start,end,text\n" + "".join(f"{row},a cat\n" for row in rows))
    expected = ["a.b.c", "x/1", "y/1", "long_0_2.5", "long_65_end", "z.mp4", "z.avi"]
    assert [item.id for item in items] == expected


def test_a_duration_gives_the_end(tmp_path):
    (item,) = read(tmp_path, "video,start,duration,text\na.mp4,0.1,0.2,a cat\n")
    assert (item.start, item.end) == (0.1, 0.3)


@pytest.mark.parametrize(
    "typed, on_disk, is_found",
    [
        ("a.mp4", "videos/a.mp4", True),
        ("a", "videos/a.mov", True),
        ("Videos/A.MP4", "videos/a.mp4", True),
        ("C:\\Users\\me\\videos\\a.mp4", "videos/a.mp4", True),
        ("é.mp4", unicodedata.normalize("NFD", "é.mp4"), True),
        ("cats/a.mp4", "dogs/a.mp4", False),
        ("cats/a.mp4", "a.mp4", False),
        ("a.mp4", "a.jpg", False),
        ("a" * 300, "a.mp4", False),
    ],
)
def test_a_path_finds_only_the_file_that_it_can_mean(tmp_path, typed, on_disk, is_found):
    (item,) = read(tmp_path, f"video,text\n{typed},a cat\n", media=[on_disk])
    assert os.path.isfile(tmp_path / item.media) == is_found  # noqa: PTH113


def test_a_name_that_fits_two_files_is_refused(tmp_path):
    with pytest.raises(DataError, match="row 2: 'a.mp4' may be x/a.mp4 or y/a.mp4"):
        read(tmp_path, "video,text\na.mp4,a cat\n", media=["x/a.mp4", "y/a.mp4"])


@pytest.mark.parametrize(
    "content, message",
    [
        ("video,text\na.mp4,a cat, asleep\n", "row 2: there are more cells"),
        ('video,text\na.mp4,"a cat\nb.mp4,a dog\n', "row 2: .* quotes do not pair"),
        ('video,text\na.mp4,"a cat\nb.mp4,a nail of 5"\n', "row 2: a quote is not closed"),
        ('video,text\na.mp4,"a\ncat"\n,a dog\n', "row 4: the row names no video"),
        ("video,text\nhttps://example.invalid/a.mp4,a cat\n", "row 2: .* is a URL"),
        ("video,text\n#NAME?,a cat\n", "row 2: a spreadsheet took"),
        ("video,text,split\na.mp4,a cat,holdout\n", "row 2: 'holdout' is not the name of a split"),
        ("video,text,split\na.mp4,a cat,train\nb.mp4,a dog,\n", "row 3: 'b' has no split"),
        ("video,text,start\na.mp4,a cat,soon\n", "row 2: 'soon' is not a time"),
        ("video,text,start\na.mp4,a cat,-1\n", "row 2: '-1' is not a time"),
        ('video,text,start\na.mp4,a cat,"1,234"\n', "row 2: .* may be 1.234 or 1234"),
        ("video,text,start,end\na.mp4,a cat,5,5\n", "row 2: the clip ends at 5 s"),
        ("video,text,start_ms\na.mp4,a cat,500\n", "row 1: .* not in seconds"),
        ("video,text,sentence\na.mp4,a cat,a dog\n", "row 1: .* may both be the caption"),
        ("id,video,text\n1,a.mp4,a cat\n1,b.mp4,a dog\n", "row 3: the id '1' has another file .* row 2"),
        ("video,text,category\na.mp4,a cat,x\na.mp4,a cat,y\n", "row 3: 'a' has the category 'y'"),
        ("video,text\na.mp4,a \0 cat\n", "row 2: the text has a NUL"),
        ("video,text\na.mp4,猫が寝る。\n".encode("shift-jis"), "Save the file as UTF-8"),
        (b"\x01\x02\xff\x00\x03", "is not a text file"),
        (b"PK\x03\x04\xff\x00", "is a packed archive"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:ab\n", "is a Git LFS pointer"),
        ("video,text,tc_in,tc_out\na.mp4,a cat,0:00:01:12,0:00:02:00\n", "row 2: .* a column `fps`"),
        ("video,text,start_frame,end_frame\na.mp4,a cat,0,50\n", "row 1: .* a column `fps`"),
        ("video,text,from,to\na.mp4,a cat,1,2\nb.mp4,a dog,3,soon\n", "row 3: 'soon' is not a time"),
        (
            "video;text;times\na.mp4;['a', 'b', 'c'];[[0, 1], [1, 2]]\n",
            "row 2: there are 2 pairs of times and 3",
        ),
        ("video,text\na.mp4,['a cat' 'a dog' ... 'an owl']\n", "row 2: the list of captions was shortened"),
        ("video,label\na.mp4,3\n", "in no known format"),
        ("video,text\n", "lists no clips"),
        ("", "is empty"),
        pytest.param(
            f"video,text\na.mp4,{'a' * (MAX_CAPTION_CHARACTERS + 1)}\n", "row 2: .* limit", id="text"
        ),
        pytest.param(f"id,text\n{'a' * (MAX_ID_CHARACTERS + 1)},a cat\n", "row 2: the id has", id="id"),
    ],
)
def test_what_is_unclear_is_refused_with_the_file_the_row_and_the_cause(tmp_path, content, message):
    with pytest.raises(DataError, match=f"captions.csv.*{message}"):
        read(tmp_path, content)


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.jsonl", '{"video": "a.mp4", "text": "a cat"}\n{"video": ', "line 2, column 11: this is not JSON"),
        ("a.jsonl", '{"video": "a.mp4", "text": {"en": "a cat"}}', "row 1: the caption is a nested"),
        ("a.json", "[" * 10_000, "nested too deeply"),
        ("a.xlsx", workbook([HEADER, *ROWS], [HEADER, *ROWS]), "captions on the sheets"),
        ("a.xlsx", "video,text", "cannot be read as a workbook"),
        ("a.mp4", "frames", "Give its folder"),
        ("a.parquet", "video,text", "cannot be read as Parquet"),
        ("a.parquet", parquet([{"image": {"bytes": b"x"}, "text": "a cat"}]), "holds the media themselves"),
    ],
    ids=range(8),
)
def test_other_files_that_are_refused(tmp_path, name, content, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, content, name)


def test_paths_that_hold_no_data_set_are_refused(tmp_path):
    with pytest.raises(DataError, match="nowhere does not exist"):
        read_corpus(tmp_path / "nowhere")
    with pytest.raises(DataError, match="holds no known annotations"):
        read_corpus(tmp_path)
    read(tmp_path, delimited(), "first.csv")
    with pytest.raises(DataError, match="nowhere is not a folder"):
        read_corpus(tmp_path, tmp_path / "nowhere")
    read(tmp_path, delimited(), "second.csv")
    with pytest.raises(DataError, match="several tables .*first.csv.*second.csv"):
        read_corpus(tmp_path)


def test_an_oversized_file_is_refused_unread(tmp_path):
    read(tmp_path, delimited())
    os.truncate(tmp_path / "captions.csv", MAX_ANNOTATION_BYTES + 1)
    with pytest.raises(DataError, match="the limit for an annotation file"):
        read_corpus(tmp_path)


def test_a_workbook_is_measured_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr("data.readers.files.MAX_ANNOTATION_BYTES", 100_000)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 200_000)
    with pytest.raises(DataError, match="the limit for an annotation file"):
        read_corpus(tmp_path)


@pytest.mark.slow
def test_importing_the_readers_loads_no_large_library():
    code = "import sys, data.readers; print(*{'openpyxl', 'numpy', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


@pytest.mark.parametrize("word", ["señor", "pão", "smørrebrød", "€", "ÉTÉ"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-be", "utf-32"])
def test_a_short_table_is_decoded_rightly_and_only_a_code_page_is_warned_of(tmp_path, caplog, word, encoding):
    (item,) = read(tmp_path, f"video,text\na.mp4,{word}\n".encode(encoding))
    assert item.captions == (word,)
    assert (f"read as Windows-1252, in which it has {word!r}" in caplog.text) == (encoding == "cp1252")


@pytest.mark.parametrize(
    "content",
    [
        "id;timestamps;sentences\na;[[0, 1.5], [2, 2], [1.5, 3]];['a cat', 'nothing', 'a dog']\n",
        "video;timestamp;caption\na;[['0:00:00.000', '0:00:01.500'], ['0:01.5', '0:03']];['a cat' 'a dog']\n",
        "video;start;end;caption\na;[0. 1.5];[1.5 3. ];[['a cat'], ['a dog']]\n",
        "video,tc_in,tc_out,fps,text\na,0:00:00:00,0:00:01:12,24,a cat\na,0:00:01:12,0:00:03:00,24,a dog\n",
    ],
)
def test_a_video_is_cut_into_its_captions_clips(tmp_path, content):
    items = read(tmp_path, content, media=["a.mp4"])
    assert [(item.start, item.end, *item.captions) for item in items] == [
        (0, 1.5, "a cat"),
        (1.5, 3, "a dog"),
    ]
    assert len({item.split for item in items}) == 1


def test_a_drop_frame_timecode_keeps_up_with_the_clock():
    assert parse_time("01:00:00;00", False, 30000 / 1001) == pytest.approx(3600, abs=0.01)
    assert parse_time("01:00:00:00", False, 30000 / 1001) == pytest.approx(3603.6)


@pytest.mark.parametrize("caption", ["[laughs] a man talks [music]", "(a) and (b)", "[1]", "('tis a cat)"])
def test_brackets_in_a_caption_are_no_list(tmp_path, caption):
    assert read(tmp_path, f"video,text\na.mp4,{caption}\n")[0].captions == (caption,)


@pytest.mark.parametrize(
    "columns, cells, is_warned",
    [
        ("timestamp", "0:05", True),
        ("clip_start", "3", True),
        ("timestamp", "2024-05-01", False),
        ("gender", "1", False),
    ],
)
def test_a_time_that_is_not_read_is_pointed_out(tmp_path, caplog, columns, cells, is_warned):
    (item,) = read(tmp_path, f"video,text,{columns}\na.mp4,a cat,{cells}\n")
    assert (item.start, f"{columns!r} looks like a time" in caplog.text) == (None, is_warned)


@pytest.mark.parametrize(
    "content, name",
    [
        ("id,video_id,caption,category,url,start time,end time\n0,video0,a cat,3,u,40,52\n", "video0"),
        ("video,start,end,caption\nabcdefghijk_5_15,5,15,a cat\n", "abcdefghijk_5_15"),
    ],
)
def test_published_clips_are_not_cut_again(tmp_path, content, name):
    assert [(item.id, item.start, item.end) for item in read(tmp_path, content)] == [(name, None, None)]


@pytest.mark.parametrize(
    "name, is_test",
    [
        ("set_FUSION_test.csv", True),
        ("test_1k.csv", True),
        ("my_test_clips.csv", False),
        ("contest.csv", False),
    ],
)
def test_a_file_named_as_a_test_split_is_not_split_anew(tmp_path, name, is_test):
    items = read(tmp_path, "video,text\n" + "".join(f"{n}.mp4,a cat\n" for n in range(9)), name)
    assert ({item.split for item in items} == {"test"}) == is_test


def test_the_columns_roles_are_told(tmp_path):
    read(tmp_path, "File Name,Text,From,To,Notes\na.mp4,a cat,1,2,blurry\n")
    assert table_columns(tmp_path) == {
        str(tmp_path / "captions.csv"): {
            "File Name": "media",
            "Text": "caption",
            "From": "start",
            "To": "end",
            "Notes": "",
        }
    }


def test_row_numbers_are_not_ids(tmp_path):
    rows = "id,video,caption\n1,a.mp4,a cat\n2,b.mp4,a dog\n"
    assert [item.id for item in read(tmp_path, rows)] == ["1", "2"]
    items = read(tmp_path, rows + "3,a.mp4,a pet\n")
    assert [(item.id, *item.captions) for item in items] == [("a", "a cat", "a pet"), ("b", "a dog")]


def test_a_table_in_many_parquet_files_is_read_whole(tmp_path):
    for number in range(201):
        rows = pa.table({"video": [f"{number}.mp4"], "caption": ["a cat"]})
        pq.write_table(rows, tmp_path / f"train-{number:05}-of-00201.parquet")
    assert len(read_corpus(tmp_path).split("train")) == 201


@pytest.mark.parametrize(
    "stored, shown, start",
    [((1, 5), "h:mm", 65), ((1, 5), "[h]:mm", 65), ((1, 5), "h:mm:ss", 3900), ((0, 1, 5), "h:mm", 65)],
)
def test_a_workbooks_time_is_read_as_it_is_shown(tmp_path, stored, shown, start):
    book = openpyxl.Workbook()
    book.active.append(["video", "caption", "start"])
    book.active.append(["a.mp4", "a cat", datetime.time(*stored)])
    book.active["C2"].number_format = shown
    book.save(tmp_path / "a.xlsx")
    assert read_corpus(tmp_path / "a.xlsx").items[0].start == start
