"""What the commands make of sidecars and long captions."""

import sys
from pathlib import Path

import pytest

from tasks import CaptionFiles, ExtractFeatures, RunAll, Train
from tests.tasks.folders import newest

pytestmark = pytest.mark.slow

BIN = Path(sys.executable).parent


def test_sidecars_are_trained_on_and_every_file_is_still_captioned(pictures):
    table = pictures.dataset / "captions.csv"
    for row in table.read_text().splitlines()[2:]:
        name, caption, _ = row.split(",")
        (pictures.dataset / name).with_suffix(".txt").write_text(caption)
    table.unlink()
    assert "decoded 15" in pictures.run(ExtractFeatures).log
    log = pictures.run(RunAll).log
    assert "ReadCorpus: sidecars" in log and "14 captions" in log and "decoded" not in log

    (pictures.dataset / "p3.txt").write_bytes(b"\x01\x02\xff\0\x03")  # a camera's telemetry
    pictures.run(CaptionFiles, model=pictures.work / "models/marn")
    assert (newest(pictures.work, "captions/marn-*") / "captions.jsonl").read_text().count("\n") == 15


def test_captions_that_are_cut_are_counted(pictures):
    assert "9 of the 9 training captions are cut at max_words=2" in pictures.run(Train, "max_words=2").log
