"""A user's corrections reach everything that shows a caption, and nothing undoes them."""

import csv
import shutil

import openpyxl
import pytest

from data.errors import DataError
from data.readers import read_corpus
from pipeline.exporting import correcting
from pipeline.exporting.correcting import correct
from pipeline.retrieval.corrections import CORRECTIONS_FILE
from pipeline.runtime.errors import PipelineError
from pipeline.upkeep.index_status import format_index_status, index_status
from tests.pipeline.retrieval.made_up import MadeUp, edit, file, read_rows

SPEECH = [(1, 3, "I am Zoe a conquer"), (6, 8, "thanks for watching")]


def footage(*shots):
    shots = shots or [(0, 4, "a man"), (4, 8, "=a bird")]
    return {"a.mp4": file("a", *shots, speech=SPEECH), "b.jpg": file("b", (0, 0, "a 山"))}


@pytest.fixture
def made_up(tmp_path):
    return MadeUp(tmp_path).index("footage", footage())


def take(made_up, sheet):
    return correct(sheet, made_up.work)[0]


def test_edited_and_checked_rows_are_shown_everywhere_and_make_a_data_set(made_up):
    sheet = edit(edit(made_up.export("a.csv"), 0, caption="a mayor", speech="I am Zoë Okonkwo"), 1, speech="")
    assert len(take(made_up, edit(sheet, 2, checked="X")).taken) == 4
    assert (
        made_up.column("caption") == ["a mayor", "=a bird", "a 山"]
        and made_up.column("model_caption")[0] == "a man"
    )
    assert made_up.column("checked") == [True, False, True]
    assert made_up.column("speech") == ["I am Zoë Okonkwo", None, None]
    assert [made_up.search(query) for query in ("man", "conquer", "watching")] == [[]] * 3
    assert 1.4 < made_up.search("zoe okonkwo")[0].start < 1.6
    assert '"a mayor", "I am Zo' in (made_up.work / "index.html").read_text()

    again = made_up.export("b.csv")
    assert [(row["caption"], row["checked"]) for row in read_rows(again)] == [
        ("'=a bird", ""),
        ("a mayor", "x"),
        ("a 山", "x"),
    ]
    assert take(made_up, again) == correcting.Review() and take(made_up, sheet) == correcting.Review(known=4)
    for dataset in (again, made_up.work / "index.checked.csv"):
        items = read_corpus(dataset).items
        assert [(item.start, item.end, item.captions) for item in items] == [
            (0, 4, ("a mayor",)),
            (None, None, ("a 山",)),
        ]


def test_a_workbook_is_taken_too(made_up):
    workbook = openpyxl.load_workbook(sheet := made_up.export("a.xlsx"))
    workbook.active["D2"] = "a\u00a0mayor\n"
    workbook.save(sheet)
    assert [correction.text for correction in take(made_up, sheet).taken] == ["a mayor"]


def test_a_sheet_with_no_ids_is_matched_by_its_paths_and_times(made_up):
    rows = [["file", "start", "end", "caption", "checked", "model_caption"]]
    rows += [
        [made_up.home / "footage/a.mp4", "4,0", 8, "a rodent", "", "a bird"],
        ["gone.mp4", 0, 1, "a", "", "a"],
    ]
    with (sheet := made_up.home / "old.csv").open("w", newline="") as opened:
        csv.writer(opened, delimiter=";").writerows(rows)
    take(made_up, sheet)
    assert made_up.column("caption")[1] == "a rodent"


def test_they_outlive_a_new_model_a_move_and_other_boundaries(made_up):
    take(
        made_up,
        edit(edit(made_up.export("a.csv"), 0, caption="a mayor"), 1, caption="a rodent", speech="bye"),
    )
    (made_up.home / "footage").rename(made_up.home / "moved")
    made_up.index("moved", footage((0, 4.4, "new"), (4.4, 6, "new"), (6, 8, "new")))
    assert made_up.column("caption")[:3] == ["a mayor", "new", "new"] and made_up.column("speech")[2] == "bye"
    assert format_index_status(index_status(made_up.work))[-2:] == [
        "Corrections: 3, of which these 1 fit no shot:",
        f"  {made_up.home}/footage/a.mp4, 4 to 8 s, caption: a rodent",
    ]
    assert read_rows(made_up.work / "index.checked.csv")[1]["file"] == f"{made_up.home}/moved/a.mp4"
    assert made_up.index("moved", footage()).column("caption")[:2] == ["a mayor", "a rodent"]


def test_an_older_sheet_does_not_undo_a_later_correction(made_up):
    old, new = made_up.export("old.csv"), made_up.export("new.csv")
    take(made_up, edit(new, 0, caption="new"))
    review = take(made_up, edit(edit(old, 0, caption="old"), 1, caption="only in the old sheet"))
    assert review.outdated == [f"{old}, row 2"] and made_up.column("caption")[:2] == [
        "new",
        "only in the old sheet",
    ]


def test_a_sheet_can_be_edited_again_and_a_copy_of_its_earlier_state_changes_nothing(made_up):
    take(made_up, sheet := edit(made_up.export("a.csv"), 0, caption="frist"))
    earlier, shows_first = sheet.read_bytes(), made_up.export("b.csv")
    take(made_up, edit(sheet, 0, caption="first"))
    (copy := made_up.home / "copy.csv").write_bytes(earlier)
    assert take(made_up, copy).outdated and not take(made_up, shows_first).taken
    assert made_up.column("caption")[0] == "first"


def test_a_mark_on_the_models_words_does_not_undo_an_edit_that_the_sheet_never_showed(made_up):
    first, second = made_up.export("a.csv"), made_up.export("b.csv")
    take(made_up, edit(first, 0, caption="a mayor"))
    assert take(made_up, edit(second, 0, checked="x")).outdated


def test_a_sheet_that_lost_its_script_in_saving_spoils_no_correction(made_up):
    take(made_up, edit(made_up.export("a.csv"), 0, caption="市长"))
    sheet = made_up.export("b.csv")
    sheet.write_bytes(sheet.read_text(encoding="utf-8-sig").encode("cp1252", "replace"))
    assert not take(made_up, sheet).taken


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"id": "7"}, "'7' is not a shot's id"),
        ({"checked": "maybe"}, "is not yes or no"),
        ({"exported": "2.0261E+13"}, "is not what was exported"),
        ({"id": "", "file": "other.mp4", "checked": "x"}, "'other.mp4' is not in the index"),
        ({"caption": "long " * 9999}, "the caption is longer than"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_taken(made_up, cells, message):
    sheet = edit(edit(made_up.export("a.csv"), 0, caption="a mayor"), 1, **cells)
    with pytest.raises(DataError, match=f"a.csv, row 3: .*{message}"):
        take(made_up, sheet)
    assert not (made_up.work / CORRECTIONS_FILE).exists()


def test_a_kill_after_the_corrections_are_saved_loses_none(made_up, monkeypatch):
    monkeypatch.setattr(correcting, "update_index", lambda work_dir: None)
    take(made_up, edit(made_up.export("a.csv"), 0, caption="a mayor"))
    assert made_up.search("mayor") and read_rows(made_up.export("b.csv"))[-1]["caption"] == "a mayor"


def test_a_failed_write_leaves_the_earlier_corrections_and_damaged_ones_are_never_replaced(
    made_up, monkeypatch
):
    take(made_up, sheet := edit(made_up.export("a.csv"), 0, caption="a mayor"))
    saved = (path := made_up.work / CORRECTIONS_FILE).read_bytes()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("os.fsync", lambda descriptor: 1 / 0)
        take(made_up, edit(sheet, 1, caption="a rodent"))
    assert path.read_bytes() == saved

    path.write_bytes(saved[:-20])
    with pytest.raises(PipelineError, match="should hold your corrections, and is damaged"):
        take(made_up, sheet)
    assert path.read_bytes() == saved[:-20]


def test_they_outlive_the_whole_index(made_up):
    take(made_up, edit(made_up.export("a.csv"), 0, caption="a mayor"))
    for path in made_up.work.glob("index.*"):
        path.unlink()
    shutil.rmtree(made_up.work / "indexes")
    assert made_up.index("footage", footage()).column("caption")[0] == "a mayor"
