import csv
import json
import shutil

import luigi
import numpy as np
import pytest
from PIL import Image

from pipeline.evaluation.comparison import Comparison
from pipeline.evaluation.results import REPORT_FILES
from pipeline.evaluation.saved_runs import group_runs, read_runs
from tasks import Report, RunAll
from tests.pipeline.report.pages import in_browser, part, read_page, text_of

COLOURS = ("red", "green", "blue", "yellow", "white", "black")
SMALL = "epochs=1,min_steps=0,width=8,embedding=8,frame_size=32,max_words=4,java=false"


def run_on_colours(folder, test_items, settings):
    splits = ["train"] * (len(COLOURS) - test_items - 1) + ["val"] + ["test"] * test_items
    rows = [
        (f"{colour}.png", f"a {colour} wall", split) for colour, split in zip(COLOURS, splits, strict=True)
    ]
    with (folder / "captions.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("image", "caption", "split"), *rows])
    flags = {"dataset": folder / "captions.csv", "work_dir": folder / "work", "preset": "demo"}
    flags |= {"captioners": "sat-soft", "set": f"{SMALL},{settings}"}
    assert luigi.build([RunAll(**flags)], local_scheduler=True)
    return flags


def test_a_run_publishes_its_report_and_tables(tiny_run):
    [run] = (tiny_run.work / "runs").glob(json.loads((tiny_run.work / "run.json").read_text())["name"])
    for name in REPORT_FILES:
        assert (tiny_run.work / name).read_bytes() == (run / name).read_bytes()
    results = json.loads((run / "results.json").read_text())
    with (run / "results.csv").open(newline="") as file:
        rows = {row["name"]: row for row in csv.DictReader(file)}
    assert rows.keys() == {*results["captioners"], *results["variants"], *results["baselines"]}
    for name, scores in (results["captioners"] | results["baselines"]).items():
        assert float(rows[name]["CIDEr"]) == pytest.approx(scores["CIDEr"], abs=1e-3)
        assert float(rows[name]["CIDEr low"]) <= float(rows[name]["CIDEr"]) <= float(rows[name]["CIDEr high"])
    comparison = Comparison.of(group_runs(read_runs(tiny_run.work, [run.name])), tiny_run.work)
    table = comparison.as_json()["table"]
    assert [row["captioner"] for row in table] == [name for name in rows if name in results["captioners"]]
    assert all(row["against_baseline"] for row in table[1:])


def test_validation_cider_is_that_of_the_last_phase(tiny_run):
    outputs = json.loads((tiny_run.work / "run.json").read_text())["outputs"]
    [record] = [tiny_run.work / name / "record.json" for name in outputs if "picknet-adaptation" in name]
    row = json.loads((tiny_run.work / "results.json").read_text())["captioners"]["picknet"]
    assert row["validation CIDEr"] == json.loads(record.read_text())["details"]["val_cider"]


def test_each_example_has_frames_and_each_models_caption_and_explanation(tiny_run):
    examples = part(read_page(tiny_run.work), "examples").findall("article")
    assert len(examples) > 1
    for example in examples:
        assert len(example.findall(".//figure/img")) == 5
        explained = [details for details in example.iter("details") if details.find(".//img") is not None]
        assert len(explained) == 6
        for details in explained:
            name, caption, _ = map(text_of, details.find("summary"))
            predictions = json.loads((tiny_run.work / f"{name}.predictions.json").read_text())
            assert {entry["image_id"]: entry["caption"] for entry in predictions}[
                example.findtext("h4/bdi")
            ] == caption


def test_the_page_is_whole_in_a_browser_with_no_other_file(tiny_run, tmp_path):
    seen = in_browser(tiny_run.work / "report.html", tmp_path)
    assert min(seen["pictures"]) > 0 and max(seen["curves"]) > 0
    assert (seen["fetched"], seen["overflow"]) == (0, 0)
    assert "timm/resnet18" in seen["text"]


@pytest.mark.parametrize("width", [1280, 390])
def test_the_first_screen_has_the_table_the_warnings_and_a_caption(tiny_run, tmp_path, width):
    seen = in_browser(tiny_run.work / "report.html", tmp_path, width)
    warnings, table, caption, *_ = seen["answer"]
    assert max(warnings, table, caption) <= 800 and seen["overflow"] == 0


def test_the_plot_of_intervals_is_whole_on_a_laptops_screen(tiny_run, tmp_path):
    seen = in_browser(tiny_run.work / "report.html", tmp_path, 1280)
    assert seen["hidden"] == [0] and 0 < max(seen["plots"]) < 1280


def test_the_papers_analyses(tiny_run):
    def rows(name):
        table = part(read_page(tiny_run.work), name).find("tbody")
        return {text_of(row[0]): [text_of(cell) for cell in row[1:]] for row in table}

    gated = {name for name, cells in rows("word-kinds").items() if any(cells[2:])}
    assert gated == {"cam-rnn", "sat-soft", "sat-hard"}
    assert {"marn", "marn/base"} <= rows("recall").keys()
    picks = [
        len(entry["picks"]) for entry in json.loads((tiny_run.work / "picknet.predictions.json").read_text())
    ]
    assert rows("picks")["picknet"][0] == rows("picks")["picknet/even"][0] == f"{sum(picks) / len(picks):.1f}"


def test_images_with_random_weights_one_captioner_and_one_test_item(tmp_path):
    for colour in COLOURS:
        Image.new("RGB", (48, 32), colour).save(tmp_path / f"{colour}.png")
    run_on_colours(tmp_path, 1, "weights.resnet18=random")
    page = read_page(tmp_path / "work")
    assert "One test item is scored" in text_of(part(page, "warnings"))
    assert len(part(page, "examples").findall(".//img")) == 2  # the image, and what the model made of it
    assert "sat-soft, nearest neighbour: resnet18 had RANDOM weights" in text_of(part(page, "warnings"))
    for name in ("results.md", "results.tex"):
        text = (tmp_path / "work" / name).read_text(encoding="utf-8")
        assert "sat-soft: resnet18 had RANDOM weights" in text
        assert "nearest neighbour: resnet18 had RANDOM weights" in text


def test_imported_features_with_no_media_and_a_report_that_is_made_again(tmp_path):
    (tmp_path / "arrays").mkdir()
    for number, colour in enumerate(COLOURS[1:]):
        np.save(tmp_path / "arrays" / colour, np.random.default_rng(number).random((1, 4, 8), np.float32))
    flags = run_on_colours(tmp_path, 2, f"backbone=mine,features.mine={tmp_path / 'arrays'}")
    work = tmp_path / "work"
    page = read_page(work)
    assert "no explanations for models of imported features" in text_of(part(page, "examples"))
    assert "arrays has no features for it" in text_of(part(page, "left-out"))
    assert "imported from arrays" in text_of(part(page, "features"))

    assert RunAll(**flags).complete()
    shutil.rmtree(work / "reports")
    assert not RunAll(**flags).complete()
    assert luigi.build([Report(**flags)], local_scheduler=True)
    [made] = work.glob("reports/*/report.html")
    assert made.read_bytes() == (work / "report.html").read_bytes()
