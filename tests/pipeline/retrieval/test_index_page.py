"""index.html in a browser, opened from disk."""

from contextlib import closing

import pytest

from benchmarks.footage import encode, pan
from benchmarks.layers import MadeUpFile, MadeUpShot, publish_made_up
from tests.browser import Tab

pytestmark = pytest.mark.slow

NAME = "<img src=x onerror=alert(1)> #1 & 100% \u00e9?.mp4"
HOSTILE = "</script><script>document.title='run'</script><b>Caf\u00e9</b> \u2028"
CARDS = "[...document.querySelectorAll('#shots a')]"


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    """5,000 shots in two folders, which have moved with the work folder."""
    home = tmp_path_factory.mktemp("page") / "before"
    (root := home / "<i>footage").mkdir(parents=True)
    encode(root / NAME, pan(0, 90))

    def scenes(numbers):
        return [MadeUpShot(3725.5 + number, 3727 + number, f"scene n{number}.") for number in numbers]

    files = {"gone.mp4": MadeUpFile("0" * 32, scenes(range(4134)))}
    files[NAME] = MadeUpFile("1" * 32, [MadeUpShot(1, 1.5, HOSTILE, "Lower third")])
    publish_made_up(home / "work", root, files)
    files = {"other.mp4": MadeUpFile("2" * 32, scenes(range(4134, 5000)))}
    publish_made_up(
        home / "work", home / "b", files | {"c.wav": MadeUpFile("3" * 32, speech=[(0, 2, "Hello")])}
    )
    home = home.rename(home.with_name("after"))
    with closing(Tab((home / "work/index.html").as_uri(), home / "profile")) as opened:
        yield opened


def shown(tab, words):
    """The text and the thumbnail's width of each card that a filter leaves."""
    tab.value("location.hash = ''")
    tab.wait_for("!$('dialog').open && !$('#query').value")
    tab.type("#query", words)
    tab.wait_for(f"{CARDS}.every(card => card.firstChild.naturalWidth !== 0)")
    return tab.value(f"{CARDS}.map(card => [card.textContent, card.firstChild.naturalWidth])")


def test_a_page_of_shots_exists_at_a_time(tab):
    cards = shown(tab, "scene")
    assert cards[:2] == [
        ["scene n0.<i>footage/gone.mp4, 1:02:05.5 to 1:02:07.0", 1],
        ["scene n1.<i>footage/gone.mp4, 1:02:06.5 to 1:02:08.0", 2],
    ]
    assert tab.texts("#count") == ["1 to 120 of 5,000"]
    tab.click("#next-page")
    assert tab.value(f"{CARDS}[0].textContent").startswith("scene n120.")
    assert tab.value("document.querySelectorAll('*').length") < 1000
    assert shown(tab, "nothing") == []


def test_captions_and_names_stay_text_and_a_click_plays_the_shot(tab):
    assert shown(tab, "CAFE onerror") == [[f"{HOSTILE}<i>footage/{NAME}, 0:01.0 to 0:01.5", 35]]
    # Chromium counts `played` from 0 if the start is set before the video loads, so the events are watched.
    tab.value("""
        window.times = [];
        for (const name of ["loadedmetadata", "playing", "timeupdate"])
            addEventListener(name, event => times.push(event.target.currentTime), true);
    """)
    tab.value(f"{CARDS}[0].click()")
    video = "document.querySelector('video')"
    tab.wait_for(f"{video}.paused && {video}.played.length && !{video}.seeking")
    assert min(tab.value("times")) == pytest.approx(1, abs=0.05)
    assert 1.5 - 1 / 25 < tab.value(f"{video}.currentTime") < 1.5
    assert tab.value("document.title") == "Shots of <i>footage, b"
    assert tab.value("document.querySelectorAll('b, i, [onerror]').length") == 0


def test_speech_and_text_are_filtered_and_each_folder_has_its_own_thumbnails(tab):
    assert shown(tab, "hello") == [["Sound\u201cHello\u201db/c.wav, 0:00.0 to 0:02.0", None]]
    assert len(shown(tab, "lower third")) == 1
    assert [width for _, width in shown(tab, "n413 scene")] == [14, 31, 32, 33, 34, 1, 2, 3, 4, 5, 6]


def test_a_file_that_cannot_be_played_says_so(tab):
    shown(tab, "n7.")
    tab.value(f"{CARDS}[0].click()")
    tab.wait_for_text("#fault", "`reelcap serve` plays any format")
    assert tab.wait_for("$('#player img').naturalWidth") == 8


def test_keys_go_from_shot_to_shot_and_the_address_holds_the_filter_and_the_shot(tab):
    shown(tab, "scene n1")
    tab.value("$$('#shots a').at(-2).focus()")
    tab.press("ArrowRight", "Enter")
    tab.wait_for_text("#caption", "n1008.")
    tab.press("ArrowRight")
    tab.wait_for_text("#caption", "n1009.")
    tab.open(tab.value("location.href"))
    tab.wait_for_text("#caption", "n1009.")
    tab.press("Escape")
    tab.wait_for("document.activeElement == $('#shots a')")
    assert tab.value("$('#query').value") == "scene n1" and tab.texts("#count") == ["121 to 240 of 1,111"]
