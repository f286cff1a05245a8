import csv
import io
import json

from hypothesis import example, given
from hypothesis import strategies as st

from pipeline.corpus.left_out import read_left_out, write_left_out
from pipeline.labels.triple import Triple
from pipeline.labels.triples import read_triples, write_triples
from pipeline.storage.spreadsheets import from_text, tsv_row, tsv_table
from tasks.commands import main

TEXT = st.text("=+-@'\"\t\r\n a", min_size=1, max_size=5)


def cells_of(table):
    return list(csv.reader(io.StringIO(table, newline=""), "excel-tab"))


def is_formula(cell):
    return cell.startswith(("\t", "\r", "\n")) or cell.lstrip().startswith(tuple("=+-@"))


@given(st.lists(TEXT, min_size=1, max_size=3))
@example(["=cmd()", "'=1", "a\tb\nc"])
def test_any_text_is_one_cell_that_is_no_formula_and_reads_back(row):
    [cells] = cells_of(tsv_table([row]))
    assert not any(map(is_formula, cells))
    assert list(map(from_text, cells)) == row


@given(TEXT, TEXT)
def test_triples_and_the_items_left_out(tmp_path_factory, item_id, text):
    folder, triple = tmp_path_factory.mktemp("tables"), Triple(text, "run", None)
    write_triples(folder / "triples.tsv", [(item_id, text, triple)])
    write_left_out(folder, {item_id: text})
    assert read_triples(folder / "triples.tsv") == {item_id: [triple]}
    assert read_left_out(folder) == {item_id: text}
    rows = [row for path in folder.iterdir() for row in cells_of(path.read_bytes().decode())]
    assert len(rows) == 4
    assert not any(is_formula(cell) for row in rows for cell in row)


def test_each_items_scores(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("PATH", ""), monkeypatch.setenv("JAVA_HOME", "")
    (tmp_path / "t.csv").write_text('id,video,caption,split\n"=a\tb",a.mp4,a cat,test\n')
    (tmp_path / "p.json").write_text(json.dumps([{"image_id": "=a\tb", "caption": "a cat"}]))
    assert main(["score", str(tmp_path / "p.json"), "--dataset", str(tmp_path / "t.csv"), "--per-item"]) == 0
    header, row, *_ = cells_of(capsys.readouterr().out)
    assert (row[0], len(row)) == ("'=a\tb", len(header))


def test_a_negative_number_is_not_escaped_as_text_is():
    assert tsv_row([-0.25, "-0.25"]) == "-0.25\t'-0.25"
