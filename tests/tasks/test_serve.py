"""The page of `reelcap serve` on a real index: search by pictures, and learning."""

from contextlib import closing

import pytest

from tests.browser import Tab
from tests.processes import wait_for
from tests.serving import Server
from tests.tasks.archives import drawing

LEARNING = "vlm.learning_rate=0.01,vlm.min_steps=100,vlm.samples=0"


@pytest.fixture
def tab(archive, tmp_path):
    with (
        closing(Server(archive.work, "--set", LEARNING)) as server,
        closing(Tab(server.address, tmp_path / "profile")) as opened,
    ):
        opened.wait_for_text("#heading", "All footage")
        yield opened


def test_shots_are_found_by_meaning_by_an_example_and_by_another_shot(tab, tmp_path):
    tab.type("#query", "a green triangle")
    tab.press("Enter")
    tab.wait_for_text("#heading", "a green triangle")
    assert tab.texts("#shots small")[:2] == ["shapes.mp4, 0:03.0 to 0:04.5", "Picture"]
    tab.value("$('#shots a').focus()")
    tab.press("m")
    tab.wait_for_text("#heading", "More like")
    places = tab.texts("#shots a small")
    assert places[0].startswith("shapes.mp4") and "shapes.mp4, 0:03.0 to 0:04.5" not in places

    drawing("a blue square").save(tmp_path / "example.png")
    field = tab.call("Runtime.evaluate", expression="document.querySelector('#example')")["result"]
    tab.call("DOM.setFileInputFiles", files=[str(tmp_path / "example.png")], objectId=field["objectId"])
    tab.wait_for_text("#heading", "Like your picture")
    assert tab.texts("#shots small")[0] == "shapes.mp4, 0:01.5 to 0:03.0"


def test_one_action_learns_from_the_checked_captions_and_captions_the_rest_again(tab, archive):
    tab.click("#shots article:nth-child(2) a")
    for count in (1, 2, 3):
        tab.wait_for(f"$('dialog').open && $('#position').min == {1.5 * (count - 1)}")
        tab.type("#caption", "a red picture")
        tab.press("Enter")
        tab.wait_for_text("#checked-count", f"{count} checked")
    tab.press("Escape")
    tab.click("[data-view=review]")
    tab.wait_for_text("#heading", "1 caption to review")
    [before] = tab.texts("#shots span")
    tab.click("#learn")
    tab.wait_for_text("#work", "To come: ")
    wait_for(lambda: "Learning: running" not in tab.texts("#work h3"))
    assert "Learning: done" in tab.texts("#work h3"), tab.texts("#work")
    assert all("red picture" in row["model_caption"] for row in archive.rows[1:])
    tab.wait_for_text("#shots span", archive.rows[0]["caption"])
    assert archive.rows[0]["caption"] != before
