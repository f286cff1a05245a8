"""Every route takes a captioner that reads clips itself."""

import json
import shutil
from pathlib import Path

import pytest

from tests.tasks.folders import read

PLUGIN = "by_name:ByName"


@pytest.fixture
def folder(tmp_path):
    shutil.copy(Path(__file__).parent / "plugins/by_name.py", tmp_path)
    return tmp_path


def test_reelcap_caption_takes_it_with_a_prompt(pictures, reelcap, folder):
    flags = ["--captioner", PLUGIN, "--prompt", "It is"]
    done = reelcap("caption", "pictures/p00.bmp", "pictures/p01.bmp", *flags, cwd=folder)
    assert done.stdout == "pictures/p00.bmp\tIt is p00\npictures/p01.bmp\tIt is p01\n"


def test_caption_files_lists_a_clip_that_it_fails_on(pictures, luigi, folder):
    (pictures.dataset / "captions.csv").unlink()
    (pictures.dataset / "p14.bmp").rename(pictures.dataset / "refused.bmp")
    flags = ["--dataset", pictures.dataset, "--captioner", PLUGIN, "--set", "max_failures=0.5"]
    luigi("CaptionFiles", *flags, cwd=folder)
    lines = pictures.only("captions/*/captions.jsonl").read_text().splitlines()
    assert [json.loads(line)["caption"] for line in lines] == [f"p{number:02}" for number in range(14)]
    assert "It refused." in pictures.only("captions/*/left-out.tsv").read_text()


def test_run_all_scores_it_and_train_says_that_it_has_no_model(pictures, luigi, folder):
    flags = ["--dataset", pictures.dataset, "--captioners", PLUGIN, "--set", "java=false"]
    luigi("RunAll", *flags, cwd=folder)
    predictions = read(pictures.only("*.predictions.json"))
    assert predictions == [{"image_id": name, "caption": name} for name in ("p12", "p13", "p14")]
    [row] = read(pictures.work / "results.json")["captioners"].values()
    assert (row["items"], row["CIDEr"]) == (3, 0)
    assert "has no model to train" in luigi("Train", *flags, cwd=folder, check=False).stderr
