"""The page of `reelcap serve` in a browser. Pictures and learning are in tests/tasks/test_serve.py."""

from contextlib import closing
from urllib.parse import urlencode

import opentimelineio as otio
import pytest

from pipeline.retrieval.opened import OpenedIndex
from tests.pipeline.retrieval.made_up import MadeUp, file
from tests.pipeline.web.conftest import HOSTILE, NAME
from tests.serving import Server

pytestmark = pytest.mark.slow

CAPTIONS = "#shots span"


@pytest.fixture
def visit(tab, server):
    def open_page(**state):
        tab.open(f"{server.address}#{urlencode(state)}")
        tab.wait_for("$('main').ariaBusy == 'false'")

    return open_page


@pytest.fixture
def watch(tab, visit, home):
    def open_first_shot(name):
        visit(path=home / name, shot="first")
        tab.wait_for("$('dialog').open")

    return open_first_shot


def wait_for_caption(tab, caption):
    tab.wait_for(f"$('#caption').value == {caption!r}")


def checked_on_disk(work):
    return [shot.caption for shot in OpenedIndex(work).database.shots("checked = 1")]


def test_a_search_says_why_and_lives_in_the_address(tab, visit):
    visit(**{"in": "caption,speech"})
    tab.type("#query", "harbour")
    tab.press("Enter")
    tab.wait_for_text("#heading", "harbour")
    assert sorted(tab.texts(CAPTIONS)) == ["a harbour", "a harbour at night"]
    tab.value("$('[name=before]').value = '2024-01-01'; $('#search').requestSubmit()")
    tab.wait_for("$$('#shots a').length == 1")
    tab.click("#shots a")
    tab.open(tab.value("location.href"))
    tab.wait_for_text("#place", "day 1/prores.mov")
    assert tab.value("[$('#query').value, $('[name=before]').value]") == ["harbour", "2024-01-01"]

    visit(q="bridge", **{"in": "speech"})
    assert tab.texts(".why") == ["Said: \u201cthe <i>bridge\u201d"]
    tab.click("[data-view=browse]")
    tab.wait_for_text("#heading", "All footage")
    tab.value("history.back()")
    tab.wait_for_text("#heading", "bridge")


def test_folders_lead_to_a_file_with_its_transcript_and_all_stays_text(tab, visit):
    visit()
    assert tab.texts("#entries a") == ["footage/ 6", "disk/ 130"] and tab.texts("#count") == [
        "1 to 60 of 136"
    ]
    tab.click("#entries a")
    tab.wait_for_text("#entries", "day 1/ 2")
    tab.click("#entries a:nth-child(2)")
    tab.wait_for_text("#heading", f"footage / {NAME}")
    assert tab.texts(CAPTIONS) == [HOSTILE, "a harbour"]
    assert tab.texts("#transcript p") == ["0:01.0 the <i>bridge"]
    tab.click("#transcript a")
    wait_for_caption(tab, "a harbour")
    assert tab.value("$$('b, i, [onerror]').length") == 0


@pytest.mark.parametrize(
    ("name", "source", "start"),
    [(NAME, "original", 0), ("day 1/prores.mov", "preview", 1), ("day 1/avchd.MTS", "preview", 1)],
)
def test_a_shot_plays_from_its_first_frame_to_its_last_with_sound(tab, watch, name, source, start):
    watch(f"footage/{name}")
    video = "$('video')"
    tab.wait_for(f"{video}.played.length && {video}.paused && !{video}.seeking")
    assert tab.value(f"{video}.src").endswith(source) and tab.value(f"{video}.webkitAudioDecodedByteCount")
    assert tab.value(f"{video}.played.start(0)") == pytest.approx(0, abs=0.01)
    assert tab.value("$('#position').valueAsNumber") == pytest.approx(start + 0.98, abs=0.021)
    tab.press(",", ",")
    tab.wait_for(f"!{video}.seeking && Math.abs({video}.currentTime - 0.9) < 0.021")


def test_sound_and_stills_that_no_browser_knows_are_shown(tab, watch):
    watch("footage/voice.aiff")
    tab.wait_for("$('video').webkitAudioDecodedByteCount && $('video').currentTime > 0.1")
    watch("footage/still.tiff")
    assert tab.wait_for("$('#player img').naturalWidth") == 80


def test_an_offline_disk_shows_its_thumbnails_and_says_so(tab, watch):
    watch("disk")
    tab.wait_for_text("#fault", "gone.mp4 is offline. Connect its disk")
    tab.wait_for("$('#player img').naturalWidth && $('#shots img').naturalWidth")
    tab.wait_for_text("#work", "disk is offline")


def test_the_review_goes_by_keyboard_and_an_edit_can_be_undone(tab, visit, home):
    visit(view="review")
    tab.click("#start-review")
    wait_for_caption(tab, "a harbour")
    tab.press("s", "Enter")
    wait_for_caption(tab, "a harbour at night")
    assert checked_on_disk(home / "work") == ["a harbours"]
    tab.press("PageDown", "Enter")
    wait_for_caption(tab, "a street")
    assert checked_on_disk(home / "work") == [HOSTILE, "a harbours"]
    tab.wait_for_text("#checked-count", "2 checked")
    tab.value("$('#save').focus()")
    tab.press("u")
    tab.wait_for_text("#viewer-note", "Undone")
    assert checked_on_disk(home / "work") == ["a harbours"] and tab.value("$('#caption').value") == HOSTILE

    tab.value("location.hash = $$('#shots a').at(-1).hash")
    wait_for_caption(tab, "scene n54.")
    tab.press("Enter")
    wait_for_caption(tab, "scene n55.")  # The queue is two shorter, and its next page skips nothing.


def test_an_edit_from_another_tab_is_not_replaced_unseen(tab, watch, server, home):
    watch("footage/day 1/avchd.MTS")
    [shot] = server.get("browse", path=home / "footage/day 1/avchd.MTS")["shots"]
    server.api("PUT", f"shots/{shot['id']}/caption", {"text": "theirs"})
    tab.type("#caption", "mine")
    tab.press("Enter")
    tab.wait_for_text("#viewer-note", "It now says: theirs")
    assert checked_on_disk(home / "work") == ["theirs"]
    tab.press("Enter")
    tab.wait_for_text("#viewer-note", "Saved: mine")
    tab.click("#restore")
    wait_for_caption(tab, "a street")
    assert checked_on_disk(home / "work") == []


def test_the_page_follows_a_growing_index_and_no_edit_is_lost_to_it_or_to_a_killed_server(tab, tmp_path):
    made_up = MadeUp(tmp_path)
    with closing(Server(made_up.work)) as server:
        tab.open(server.address)
        tab.wait_for_text("#message", "No shots are indexed yet. Run reelcap index")
        made_up.index("first", {"a.mp4": file("a", (0, 1, "a cat"), (1, 2, "a cow"))})
        tab.click("#shots a")
        wait_for_caption(tab, "a cat")
        tab.type("#caption", "a dog")
        made_up.index("second", {"b.mp4": file("b", (0, 1, "a hen"))})
        tab.press("Enter")
        wait_for_caption(tab, "a cow")
        server.kill()
        tab.type("#caption", "a bull")
        tab.press("Enter")
        tab.wait_for_text("#viewer-note", "Not saved. The server does not answer.")
    with closing(Server(made_up.work, port=server.port)) as server:
        tab.open(server.address + tab.value("location.hash"))
        wait_for_caption(tab, "a bull")
        assert tab.texts(CAPTIONS) == ["a dog", "a cow", "a hen"]


def exported(tab, home, form):
    before = set(home.glob("work/exports/*/*"))
    tab.value(f"$('[name=form]').value = '{form}'; $('[name=form]').onchange(); $('#export').requestSubmit()")
    tab.wait_for(f"$$('#work h3').filter(title => title.textContent.endsWith('done')).length > {len(before)}")
    [target] = set(home.glob("work/exports/*/*")) - before
    return target


def test_shots_are_collected_trimmed_ordered_and_taken_away(tab, visit, watch, server, home):
    watch("footage/day 1/prores.mov")
    for seconds, key in ((1.21, "i"), (1.61, "o")):
        tab.wait_for("$('video').paused && $('video').readyState > 1")
        tab.value(f"$('#position').value = {seconds}; $('#position').dispatchEvent(new Event('input'))")
        tab.press(key)

    tab.press("a")
    tab.wait_for_text("#viewer-note", "Saved in Selects")
    tab.press("c")
    tab.wait_for_text("#viewer-note", f"Copied {home}/footage/day 1/prores.mov 10:00:01:00")
    visit(q="street", **{"in": "caption"})
    tab.value("$('#shots a').focus()")
    tab.press("a")
    tab.wait_for_text("#selections", "Selects2")
    tab.click("#selections a")
    tab.click("[id^=Earlier]")
    tab.wait_for_text(CAPTIONS, "a street")
    assert tab.texts("#shots small")[1] == "day 1/prores.mov, 0:01.2 to 0:01.64"

    timeline = exported(tab, home, "otio")
    clips = otio.adapters.read_from_file(str(timeline)).video_tracks()[0]
    assert [clip.source_range.duration.value for clip in clips] == [25, 11]
    assert server.request("GET", tab.value("$('#work a').getAttribute('href')"))[2] == timeline.read_bytes()
    assert "10:00:01:05 10:00:01:16" in exported(tab, home, "edl").read_text()
    assert len(list(exported(tab, home, "clips").glob("**/*.mp4"))) == 2
    tab.value("$('[name=frames]').value = 17")
    assert (exported(tab, home, "trainer") / "metadata.jsonl").read_text().count("\n") == 1

    tab.click("[id^=Remove]")
    tab.wait_for_text("#selections", "Selects1")
    tab.value("window.prompt = () => 'Act <i>1'; $('#rename').click()")
    tab.wait_for_text("#heading", "Act <i>1")
    tab.value("window.confirm = () => true; $('#delete').click()")
    tab.wait_for_text("#heading", "All footage")
    assert server.get("status")["selections"] == {}


UNLABELLED = """$$('input, select, textarea, button').filter(control =>
    !(control.labels.length || control.ariaLabel || control.matches('button:not(:empty)'))).length"""
LEAST_CONTRAST = """{
  const luminance = name => {
    const probe = document.body.appendChild(document.createElement("u"));
    probe.style.color = `var(--${name})`;
    const levels = getComputedStyle(probe).color.match(/\\d+/g);
    const [red, green, blue] = levels.map(level => (level / 255) ** 2.2);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  };
  const ratios = ["ink", "muted", "accent", "warning"].flatMap(text =>
    ["paper", "panel"].map(ground => luminance(text) / luminance(ground)));
  Math.min(...ratios.map(ratio => Math.max(ratio, 1 / ratio)));
}"""


@pytest.mark.parametrize(("width", "scheme"), [(360, "dark"), (1280, "light")])
def test_it_fits_the_screen_with_labels_and_contrast(tab, watch, width, scheme):
    tab.look_through(width, 800, scheme)
    watch(f"footage/{NAME}")
    assert tab.value("$$('html, dialog').map(box => box.scrollWidth - box.clientWidth)") == [0, 0]
    assert tab.value(UNLABELLED) == 0 and tab.value(LEAST_CONTRAST) >= 4.5
