"""A missing, empty or truncated list of checksums is damage."""

import pytest

from pipeline.storage.checksums import CHECKSUMS_FILE, damaged_files
from pipeline.storage.outputs import Draft, Outcome, read_record


def publish(folder):
    draft = Draft(folder, resumable=False, rerun_token="")
    (draft.path / "table.txt").write_text("rows")
    return draft.publish("Stage", {}, Outcome("done"))


@pytest.mark.parametrize("lines_left", [None, 0, 1])
def test_an_output_with_an_incomplete_list_is_not_done_and_is_replaced(tmp_path, lines_left):
    folder = tmp_path / "output"
    assert publish(folder) == read_record(folder)
    lines = (folder / CHECKSUMS_FILE).read_text().splitlines(keepends=True)
    (folder / CHECKSUMS_FILE).unlink()
    if lines_left is not None:
        (folder / CHECKSUMS_FILE).write_text("".join(lines[:lines_left]))
    assert read_record(folder) is None
    assert publish(folder) == read_record(folder)
    assert list(tmp_path.iterdir()) == [folder]


def test_a_missing_list_is_damage_whichever_files_are_wanted(tmp_path):
    publish(tmp_path / "output")
    (tmp_path / "output" / CHECKSUMS_FILE).unlink()
    assert damaged_files(tmp_path / "output", "table.txt".__eq__) == [CHECKSUMS_FILE]
