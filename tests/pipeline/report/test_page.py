import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from data.corpus import Item
from pipeline.report import page as page_module
from pipeline.report.page import write_report
from pipeline.report.pictures import EXPLANATION_BYTES, embed
from tests.pipeline.report.fake_run import RIGHT, SAME, TEST, TRAINING, scored_run
from tests.pipeline.report.pages import in_browser, part, read_page, text_of

MARKUP = "</td><script>document.body.remove()</script><img src=x onerror=\"f('&amp;')\">{{ 7 * 7 }} 犬"
FORMULA = "=SUM(1,2) " + MARKUP


def report(folder, *arguments, **options):
    write_report(scored_run(folder, *arguments, **options), folder)
    return read_page(folder)


def rows_of(element):
    return [[text_of(cell) for cell in row] for row in element.find(".//tbody")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """sat-soft is wrong on every test item but leads on validation, and marn is always right."""
    folder = tmp_path_factory.mktemp("run")
    report(folder, {"marn": (10.0, RIGHT), "sat-soft": (20.0, SAME)})
    return folder


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    items = [replace(item, captions=(FORMULA,)) for item in TRAINING]
    items += [Item(MARKUP, MARKUP, "test", (MARKUP, "x" * 300), MARKUP), Item("2", "2.mp4", "test", ("b",))]
    items += [Item("lost " + MARKUP, "lost.mp4", "test", ("c",))]
    report(folder, {"sat-soft": (1.0, {MARKUP: MARKUP, "2": MARKUP})}, items, {"lost " + MARKUP: MARKUP})
    return folder


def test_rows_are_ranked_on_validation_not_on_test(folder):
    rows = rows_of(part(read_page(folder), "scores"))
    assert [row[0] for row in rows] == [
        "sat-soft",
        "marn",
        "marn/base",
        "constant sentence",
        "nearest neighbour",
    ]
    assert rows[1][2:4] == ["10.0", "100.0 100.0–100.0"]


def test_a_difference_is_the_rows_score_minus_the_columns(folder):
    matrix = part(read_page(folder), "significance").find("details")
    cell = matrix.find(".//tbody/tr/td")
    assert (text_of(cell), cell.get("class")) == ("−1000.0 p < 0.01", "below")


def test_only_the_model_that_repeats_itself_is_warned_of(folder):
    warnings = text_of(part(read_page(folder), "warnings"))
    assert "sat-soft says the same thing for 12 of 12 test items: “something is there”" in warnings
    assert "sat-soft does not beat one constant sentence" in warnings
    assert "marn" not in warnings
    assert rows_of(part(read_page(folder), "diversity"))[1][:5] == ["marn", "12 of 12", "100%", "16", "5.0"]


def test_times_and_features_are_those_of_the_records(folder):
    page = read_page(folder)
    assert [row[:2] for row in rows_of(part(page, "time"))][1:] == [
        ["Train sat-soft", "1 h 6 min"],
        ["ExtractFeatures all backbones", "1 min 15 s"],
    ]
    assert rows_of(part(page, "features")) == [
        ["mine pooled", "imported from mine.h5", "marn, sat-soft 24 items"]
    ]


def test_baselines_know_nothing_of_the_test_captions(folder):
    results = json.loads((folder / "scores/results.json").read_text())
    captions = json.loads((folder / "scores/per-item.json").read_text())["captions"]
    assert list(results["captioners"]) == ["marn", "sat-soft"]
    assert len(results["baselines"]) == 2
    for name in results["baselines"]:
        assert captions[name].keys() == RIGHT.keys()
        assert set(captions[name].values()) <= {item.captions[0] for item in TRAINING}


def test_markup_in_captions_and_ids_stays_text(awkward):
    page = read_page(awkward)
    assert not page.findall(".//script") and not page.findall(".//img")
    for section in ("warnings", "scores", "diversity", "examples", "left-out"):
        assert MARKUP in text_of(part(page, section)), section
    with (awkward / "results.csv").open(encoding="utf-8", newline="") as file:
        assert [row["sentence"] for row in csv.DictReader(file)] == ["", f"'{FORMULA}", ""]


@pytest.mark.slow
def test_awkward_text_is_shown_and_fits_a_phone_in_a_browser(awkward, tmp_path):
    seen = in_browser(awkward / "report.html", tmp_path, width=400)
    assert MARKUP in seen["text"]
    assert (seen["scripts"], seen["fetched"], seen["overflow"]) == (0, 0, 0)


def test_an_item_that_one_captioner_lacks_is_said_to_be_left_out(tmp_path):
    first, second = TEST[:2]
    models = {"sat-soft": (2.0, {first.id: "a", second.id: "b"}), "sat-hard": (1.0, {first.id: "a"})}
    page = report(tmp_path, models, [*TRAINING, first, second, Item("mute", "mute.mp4", "train")])
    assert "sat-hard: 1 of 2 items are left out" in text_of(part(page, "warnings"))
    assert "sat-hard left out" in text_of(part(page, "examples"))
    assert rows_of(part(page, "left-out")) == [["mute", "train", "mute.mp4", "it has no captions", "all"]]


@pytest.mark.slow
def test_frames_keep_their_shape_and_a_broken_file_costs_only_its_own(tmp_path):
    Image.new("RGB", (50, 100), "red").save(tmp_path / "tall.png")
    (tmp_path / "broken.png").write_bytes(b"not a picture")
    items = [*TRAINING, *(Item(name, f"{name}.png", "test", (name,)) for name in ("tall", "broken"))]
    examples = part(report(tmp_path, {"sat-soft": (1.0, {"tall": "a", "broken": "b"})}, items), "examples")
    [picture] = examples.findall(".//img")
    assert int(picture.get("height")) == 2 * int(picture.get("width"))
    assert text_of(examples).count("No frames") == 1


def test_the_page_stays_small_whatever_the_data_set(tmp_path, monkeypatch):
    long = "<" * 3000
    items = [*TRAINING, *(replace(item, captions=(*item.captions, *[long] * 40)) for item in TEST)]
    lost = {f"{number}{long}": long for number in range(2000)}
    items += [Item(item_id, long, "train", ("a",)) for item_id in lost]
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(1500, 900, 3), dtype=np.uint8))

    def explain_items(cards, corpus, items, settings):
        picture = embed(noise, EXPLANATION_BYTES // 36)
        return {(name, item.id): picture for name in cards for item in TEST}

    monkeypatch.setattr(page_module, "explain_items", explain_items)
    names = ("cam-rnn", "marn", "saat", "picknet", "sat-soft", "sat-hard")
    page = report(tmp_path, dict.fromkeys(names, (1.0, dict.fromkeys(RIGHT, long))), items, lost)
    assert len(page.findall(".//img")) == 36
    assert "2,000 of 2,012 train" in text_of(part(page, "left-out"))
    assert (tmp_path / "report.html").stat().st_size < 20e6
