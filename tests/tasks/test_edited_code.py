"""The real command, on a copy of the code that the tests edit."""

import json
import os
import shlex
import shutil
from pathlib import Path

import pytest

from tests.tasks.folders import read, stages_in

ROOT = Path(__file__).parents[2]
TABLES = ("results.md", "results.tex", "report.html")


@pytest.fixture
def code(tmp_path, monkeypatch):
    for package in ("data", "models", "pipeline", "tasks"):
        shutil.copytree(ROOT / package, tmp_path / "code" / package)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "code"), prepend=os.pathsep)
    return tmp_path / "code"


def edit(code, name):
    with (code / "models/captioners" / name).open("a") as file:
        file.write("EDITED = True\n")


def test_scores_of_old_code_are_marked_in_every_table_until_the_hint_is_followed(finished, code, luigi):
    edit(code, "saat.py")
    assert "edited" not in luigi("RunAll", *finished.flags()).stderr

    edit(code, "layers.py")
    done = luigi("RunAll", *finished.flags(), "--run", "new")
    assert stages_in(done.stderr) == ["Score", "Report"]
    texts = [done.stdout, *((finished.work / name).read_text() for name in TABLES)]
    texts += [
        luigi("RunAll", *finished.flags(), "--seeds", "1").stdout,
        finished.reelcap("compare", "new").log,
    ]
    assert all("OLD CODE" in text for text in texts)
    assert read(finished.work / "results.json")["captioners"]["marn"]["old_code"] is True
    assert "old_code" in (finished.work / "results.csv").read_text().partition("\n")[0]
    assert json.loads(finished.reelcap("compare", "new", "--json").log)["table"][0]["old_code"] is True

    hint = shlex.split(done.stderr.partition("To train it again:\n")[2].splitlines()[0])
    assert hint[:3] == ["luigi", "--module", "tasks"]
    assert "Train marn-base" in stages_in(luigi(*hint[3:]).stderr)
    again = luigi("RunAll", *finished.flags(), "--run", "new")
    assert stages_in(again.stderr) == ["Predict marn", "Score", "Report"]
    assert "edited" not in again.stderr + again.stdout


def test_an_upgrade_is_no_edit_and_an_edit_after_it_is_one(finished, code, luigi):
    edit(code, "marn.py")
    (code / "reelcap-99.dist-info").mkdir()
    (code / "reelcap-99.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: reelcap\nVersion: 99\n")
    done = luigi("RunAll", *finished.flags())
    assert (stages_in(done.stderr), "edited" in done.stderr) == ([], False)
    edit(code, "marn.py")
    assert "The code of marn was edited" in luigi("RunAll", *finished.flags(), "--dry-run").stderr
