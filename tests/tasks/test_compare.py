import json
import shutil
from dataclasses import replace

import pytest

from pipeline.evaluation.runs import FinishedRun, publish_run
from pipeline.storage.checksums import write_checksums
from pipeline.storage.files import file_digest, write_json
from tasks.commands import main
from tests.pipeline.report.fake_run import RIGHT, SAME, TEST, TRAINING, scored_run


def add_run(work, name, models, settings, items=(*TRAINING, *TEST)):
    scores = scored_run(work / name, models, items).scores
    write_checksums(scores, {path.name: file_digest(path) for path in scores.iterdir()})
    description = {"dataset": "", "preset": "demo", "settings": settings, "outputs": [f"{name}/scores"]}
    publish_run(FinishedRun(name, description, "hash", {}, {"results.json": scores / "results.json"}), work)


@pytest.fixture
def work(tmp_path):
    """The wide run's marn leads on validation, though it is wrong on every test item."""
    narrow = {
        "reelcap": {"min_count": 0},
        "weights": {},
        "marn": {"width": 8, "top_k": 3},
        "saat": {"width": 8},
    }
    wide = {**narrow, "weights": {"mine": "a.pt"}, "marn": {"width": 99, "top_k": 5}, "saat": {"width": 99}}
    add_run(tmp_path, "narrow", {"marn": (30.0, RIGHT), "saat": (10.0, SAME)}, narrow)
    add_run(tmp_path, "wide", {"marn": (40.0, SAME), "saat": (20.0, SAME)}, wide)
    return tmp_path


@pytest.fixture
def compare(work, capsys):
    def run(*arguments, status=0):
        assert main(["compare", *arguments, "--work-dir", str(work)]) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in arguments else out

    return run


def order(comparison):
    return [f"{entry['run']}/{entry['captioner']}" for entry in comparison["table"]]


def test_runs_are_ranked_on_validation_and_tested_against_the_first(compare):
    comparison = compare("--json")
    assert order(comparison) == ["wide/marn", "narrow/marn", "wide/saat", "narrow/saat"]
    first, better, same, _ = (entry["against_baseline"].get("CIDEr") for entry in comparison["table"])
    assert first is None
    assert (better["difference"], better["significant"], better["items"]) == (pytest.approx(1000), True, 12)
    assert (same["difference"], same["p"]) == (0, 1)
    assert comparison["notes"] == []


def test_only_settings_that_differ_are_shown_and_a_shared_one_once(compare):
    assert compare("--json")["settings"] == {
        "width": {"wide": 99, "narrow": 8},
        "marn.top_k": {"wide": 5, "narrow": 3},
        "weights.mine": {"wide": "a.pt", "narrow": ""},
    }


def test_the_table(compare):
    lines = [" ".join(line.split()) for line in compare().splitlines()]
    assert lines[0] == "run captioner validation CIDEr BLEU-4 ROUGE-L CIDEr difference p"
    assert lines[2] == "narrow marn 30.0 100.0 100.0 1000.0 +1000.0 [+1000.0, +1000.0] < 0.01*"
    assert {"setting wide narrow", "marn.top_k 5 3", "weights.mine a.pt -"} <= set(lines)


def test_runs_and_a_captioner_can_be_chosen(compare, work):
    assert order(compare(str(work / "runs/narrow"), "--json")) == ["narrow/marn", "narrow/saat"]
    comparison = compare("--captioner", "saat", "--json")
    assert order(comparison) == ["wide/saat", "narrow/saat"]
    assert set(comparison["settings"]) == {"saat.width", "weights.mine"}


def test_runs_with_other_references_are_not_paired(compare, work):
    items = [*TRAINING, *(replace(item, captions=("something else",)) for item in TEST)]
    add_run(work, "other", {"marn": (1.0, SAME)}, {}, items)
    comparison = compare("--json")
    assert comparison["table"][-1]["against_baseline"] == {}
    assert "other/marn and wide/marn differ in test items" in comparison["notes"][0]


def test_a_run_whose_item_scores_are_gone_is_still_ranked(compare, work):
    shutil.rmtree(work / "wide/scores")
    assert len(compare("--json")["table"]) == 4
    assert "wide cannot be tested" in compare()


def test_an_unfinished_run_is_passed_over_unless_it_is_named(compare, work):
    write_json(work / "runs/wide/run.json", {"name": "wide", "stamp": "", "captioners": []})
    assert order(compare("--json")) == ["narrow/marn", "narrow/saat"]
    assert "'wide' is unfinished" in compare("wide", status=1)


def test_mistakes_are_named(compare, work):
    assert "Did you mean 'narrow'?" in compare("narow", status=1)
    assert "Did you mean 'marn'?" in compare("--captioner", "man", status=1)
    shutil.rmtree(work / "runs")
    assert "has no finished runs" in compare(status=1)
    assert "has no finished runs" in compare("wide", status=1)
