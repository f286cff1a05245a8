"""One index holds many folders, wherever they move."""

import json
import shutil

import pytest

from pipeline.retrieval.folders import without_folder
from pipeline.retrieval.published import IndexFolder
from pipeline.retrieval.publisher import update_index
from pipeline.runtime.errors import PipelineError
from tests.pipeline.retrieval.made_up import MadeUp, file

HOLIDAY = {"a.mp4": file("a", (0, 1, "a dog"), (1, 2, "a cat")), "more/b.mp4": file("b", (0, 1, "a boat"))}
WEDDING = {"a.mp4": file("c", (0, 1, "a dog with a ring"))}


@pytest.fixture
def made_up(tmp_path):
    return MadeUp(tmp_path).index("holiday", HOLIDAY).index("wedding", WEDDING)


def paths(made_up):
    roots = (root.removeprefix(f"{made_up.home}/") for root in made_up.column("root"))
    return [f"{root}/{name}" for root, name in zip(roots, made_up.column("file"), strict=True)]


def test_a_second_folder_is_added_and_only_forgetting_removes_one(made_up):
    assert paths(made_up) == ["holiday/a.mp4", "holiday/a.mp4", "holiday/more/b.mp4", "wedding/a.mp4"]
    update_index(made_up.work, lambda folders: without_folder(folders, f"{made_up.home}/holiday/"))
    assert paths(made_up) == ["wedding/a.mp4"]
    with pytest.raises(
        PipelineError, match="holiday is not one of the index's folders, which are: .*wedding"
    ):
        without_folder(IndexFolder(made_up.work).folders, "holiday")
    update_index(made_up.work, lambda folders: [])
    assert paths(made_up) == []
    assert len(list(made_up.work.glob("indexes/joined-*"))) == 2


def test_a_disk_that_is_not_mounted_stays_and_is_offline(made_up):
    shutil.rmtree(made_up.home / "holiday")
    made_up.index("wedding", WEDDING)
    assert {hit.caption: hit.offline for hit in made_up.search("dog")} == {
        "a dog": True,
        "a dog with a ring": False,
    }


def test_a_moved_folder_takes_the_place_of_the_old_one_and_keeps_its_ids(made_up):
    ids = set(made_up.column("id"))
    (made_up.home / "holiday").rename(made_up.home / "2024")
    made_up.index("2024", HOLIDAY)
    assert set(made_up.column("id")) == ids and len(IndexFolder(made_up.work).folders) == 2
    assert not any(hit.offline for hit in made_up.search("dog"))


def test_a_part_of_an_offline_disk_that_was_copied_leaves_the_rest_searchable(made_up):
    shutil.rmtree(made_up.home / "holiday")
    made_up.index("picks", {"boat.mp4": HOLIDAY["more/b.mp4"]})
    assert paths(made_up) == ["holiday/a.mp4", "holiday/a.mp4", "wedding/a.mp4", "picks/boat.mp4"]


def test_a_folder_within_another_is_not_indexed_twice(made_up):
    before = sorted(paths(made_up))
    assert sorted(paths(made_up.index("holiday/more", {"b.mp4": HOLIDAY["more/b.mp4"]}))) == before
    assert sorted(paths(made_up.index("holiday", HOLIDAY))) == before
    assert len(IndexFolder(made_up.work).folders) == 2


def test_copies_of_a_file_have_ids_of_their_own(made_up):
    ids = made_up.index("backup", WEDDING).column("id")
    assert ids[-1] == f"{ids[-2]}-2" and len(set(ids)) == 5


def test_a_damaged_layer_does_not_keep_another_folder_from_being_indexed(made_up, caplog):
    (made_up.work / IndexFolder(made_up.work).folders[0].layers["pictures"] / "index.parquet").write_text("x")
    with pytest.raises(PipelineError, match="damaged. Run `reelcap index .*holiday --work-dir"):
        made_up.search("dog")
    assert (
        paths(made_up.index("wedding", WEDDING)) == ["wedding/a.mp4"] and "holiday --work-dir" in caplog.text
    )
    assert len(paths(made_up.index("holiday", HOLIDAY))) == 4


@pytest.mark.parametrize(
    "damage", [lambda text: text[:50], lambda text: text.replace('"indexes/pic', '"../pic')]
)
def test_a_damaged_list_of_folders_is_not_replaced_by_a_shorter_one(made_up, damage):
    manifest = IndexFolder(made_up.work).manifest_path
    assert json.loads(manifest.read_text())["folders"]
    manifest.write_text(damage(manifest.read_text()))
    with pytest.raises(PipelineError, match="lists the index's folders, and is damaged"):
        made_up.index("wedding", WEDDING)
