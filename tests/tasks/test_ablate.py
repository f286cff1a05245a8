import csv

import pytest

from pipeline.evaluation.ladders import LADDERS
from tasks import Ablate, RunAll
from tests.tasks.folders import newest, read


def rows_of(work, paper):
    with (newest(work, f"reports/{paper}-*") / "results.csv").open() as file:
        return {row["name"]: row for row in csv.DictReader(file)}


def test_rungs_share_their_work_and_are_tested_against_the_control(finished):
    done = finished.run(Ablate, paper="marn", captioners="")
    assert done.stages.count("Train marn-base") == 2  # of five rungs, two are variants and one was done
    assert not [stage for stage in done.stages if stage.startswith("Extract")]
    rows, results = rows_of(finished.work, "marn"), read(finished.work / "results.json")
    assert list(rows) == [rung.name for rung in LADDERS["marn"].rungs]
    whole, control = rows["MARN, with both"], rows["Base decoder"]
    assert float(whole["CIDEr"]) == pytest.approx(results["captioners"]["marn"]["CIDEr"], abs=1e-3)
    assert float(whole["difference"]) == pytest.approx(
        float(whole["CIDEr"]) - float(control["CIDEr"]), abs=2e-3
    )
    assert (whole["baseline"], control["difference"]) == ("Base decoder", "")

    finished.clean()
    again = finished.run(Ablate, paper="marn", captioners="")
    assert again.stages == finished.run(RunAll).stages == [] and "SA-LSTM" in again.log


def test_a_ladder_over_folds_and_seeds(pictures):
    settings = "picknet.backbone=grey,picknet.frames=1,picker_epochs=1,draws=2"
    done = pictures.run(Ablate, settings, paper="picknet", captioners="", folds=2, seeds="1")
    assert done.stages.count("Train picknet-supervision") == 2
    row = rows_of(pictures.work, "picknet")["PickNet (V+L)"]
    assert (row["runs"], float(row["picks"]), float(row["within limits"])) == ("2", 1, 0)
    assert "2 FOLDS" in done.log


@pytest.mark.parametrize("paper", LADDERS)
def test_each_ladder_can_be_planned(paper, luigi):
    assert f"to do  Ablate {paper}" in luigi("Ablate", "--paper", paper, "--dry-run").stdout


def test_an_unknown_paper_is_refused(luigi):
    assert "Did you mean 'marn'?" in luigi("Ablate", "--paper", "marm", check=False).stderr
