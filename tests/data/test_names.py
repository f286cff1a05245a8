from pathlib import PurePosixPath, PureWindowsPath

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from data.names import printable_name, real_name, safe_file_name

IDS = st.text() | st.text("./\\%2FE: ", max_size=4) | st.text("é/", min_size=90, max_size=300)


@pytest.mark.parametrize("item_id", ["007", "NA", "-4wsuPCjDBc_5_15", "a.b.c", "café 猫", "console"])
def test_an_ordinary_id_is_its_own_name(item_id):
    assert safe_file_name(item_id) == item_id


@given(IDS)
@example("..")
@example("nul.txt")
def test_a_name_is_one_short_path_component(item_id):
    name = safe_file_name(item_id)
    assert PurePosixPath(name).parts == PureWindowsPath(name).parts == (name,)
    assert name != ".." and not PureWindowsPath(name).is_reserved()
    assert len(f"{name}.npy".encode()) <= 255


@given(st.sets(IDS))
@example({"a" * 300, "a" * 301})
def test_different_ids_have_different_names(ids):
    ids = ids | {safe_file_name(item_id) for item_id in ids}
    assert len({safe_file_name(item_id) for item_id in ids}) == len(ids)


@given(st.lists(st.sampled_from(["\\", "udce9", "u005c", "u000a", "\udce9", "\n", "é", "u"])).map("".join))
def test_a_printable_name_leads_back_to_the_file(name):
    assert printable_name(name).isprintable()
    assert real_name(printable_name(name)) == name


def test_only_what_cannot_be_stored_is_escaped():
    assert printable_name("C:\\users\\café 猫.mp4") == "C:\\users\\café 猫.mp4"
    assert printable_name("caf\udce9.mp4") == "caf\udce9.mp4".encode(errors="backslashreplace").decode()
