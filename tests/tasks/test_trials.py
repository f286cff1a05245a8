"""A run on a part of the data never replaces what was made from all of it."""

import pytest

from tasks import RunAll
from tests.tasks.folders import read


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("trial", [{"limit": 9}, {"folds": 3}, {"folds": 3, "fold": 2}], ids=str)
def test_a_trial_leaves_the_published_model_and_its_scores(finished, trial):
    models, results = contents(finished.work / "models"), read(finished.work / "results.json")
    assert "which were trained in full, stay" in finished.run(RunAll, **trial).log
    assert contents(finished.work / "models") == models and read(finished.work / "results.json") == results
    assert len(list(finished.work.glob("runs/*/models/marn/model.json"))) > 1
    assert finished.run(RunAll, **trial).stages == []


def test_a_trial_with_the_name_of_a_full_run_gets_another(pictures):
    pictures.run(RunAll, run_name="mine")
    before = contents(pictures.work / "runs/mine")
    pictures.run(RunAll, run_name="mine", limit=9)
    assert contents(pictures.work / "runs/mine") == before
    assert read(pictures.work / "runs/mine,trial/run.json")["limit"] == 9


def test_a_trial_is_published_until_there_is_a_full_run(pictures):
    for limit in (6, 9):
        pictures.run(RunAll, limit=limit)
        assert read(pictures.work / "run.json")["limit"] == limit
    pictures.run(RunAll)
    assert "limit" not in read(pictures.work / "run.json")
