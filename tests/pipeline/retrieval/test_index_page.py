"""index.html in a browser, opened from disk."""

import io
from contextlib import closing

import pytest
from PIL import Image

from benchmarks.footage import encode, pan
from pipeline.retrieval.page import write_page, write_thumbnails
from tests.browser import Tab

pytestmark = pytest.mark.slow

NAME = "<img src=x onerror=alert(1)> #1 & 100% \u00e9?.mp4"
HOSTILE = "</script><script>document.title='run'</script><b>Caf\u00e9</b> \u2028"
CARDS = "[...document.querySelectorAll('main button')]"


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    """50,000 shots, each with a thumbnail whose width is 1 + its number modulo 50. The folders have moved."""
    home = tmp_path_factory.mktemp("page") / "before"
    root, work = home / "<i>footage", home / "work"
    for folder in (root, output := work / "indexes" / "own"):
        folder.mkdir(parents=True)
    encode(root / NAME, pan(0, 90))
    places = []
    with (home / "jpegs").open("wb") as file:
        for width in range(1, 51):
            Image.new("RGB", (width, 8)).save(jpeg := io.BytesIO(), "JPEG")
            places.append({"offset": file.tell(), "thumbnail": file.write(jpeg.getvalue())})
    shot = {"file": "gone.mp4", "media": "gone.mp4", "start": 3725.5, "end": 3727}
    rows = [{**shot, **places[number % 50], "caption": f"scene n{number}."} for number in range(50_000)]
    rows[41_234] |= {"file": NAME, "media": NAME, "start": 1.0, "end": 1.5, "caption": HOSTILE}
    write_thumbnails(rows, home / "jpegs", output)
    write_page(rows, root, work, output, work)
    home = home.rename(home.with_name("after"))
    with closing(Tab(home / "work/index.html", home / "profile")) as opened:
        yield opened


def shown(tab, words):
    """The text and the thumbnail's width of each card that a filter leaves."""
    tab.value("document.querySelector('dialog').close(); find('#filter').select()")
    tab.call("Input.insertText", text=words)
    tab.wait_for(f"{CARDS}.every(card => card.firstChild.naturalWidth)")
    return tab.value(f"{CARDS}.map(card => [card.textContent, card.firstChild.naturalWidth])")


def test_a_page_of_shots_exists_at_a_time(tab):
    cards = shown(tab, "scene")
    assert cards[:2] == [[f"scene n{n}.gone.mp4, 1:02:05.5 to 1:02:07.0", n + 1] for n in (0, 1)]
    assert tab.value("find('#count').textContent") == "1 to 120 of 49,999"
    tab.value("find('#next').click()")
    assert tab.value(f"{CARDS}[0].textContent").startswith("scene n120.")
    assert tab.value("document.querySelectorAll('*').length") < 1000
    assert shown(tab, "nothing") == []


def test_captions_and_names_stay_text_and_a_click_plays_the_shot(tab):
    assert shown(tab, "CAFE onerror") == [[f"{HOSTILE}{NAME}, 0:01.0 to 0:01.5", 35]]
    tab.value(f"{CARDS}[0].click()")
    video = "document.querySelector('video')"
    tab.wait_for(f"{video}.paused && {video}.played.length")
    assert tab.value(f"{video}.played.start(0)") == pytest.approx(1, abs=0.05)
    assert tab.value(f"{video}.currentTime") >= 1.45
    assert tab.value("document.title") == "Shots of <i>footage"
    assert tab.value("document.querySelectorAll('b, i, [onerror]').length") == 0


def test_a_file_that_cannot_be_played_says_so(tab):
    shown(tab, "n7.")
    tab.value(f"{CARDS}[0].click()")
    assert tab.wait_for("!find('#fault').hidden")
