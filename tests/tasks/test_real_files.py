"""What the commands make of sidecars, long captions and luigi.cfg as it is saved."""

import subprocess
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


@pytest.mark.parametrize(
    "content, message",
    [
        ("[reelcap]\nepochs = twelve\n".encode("utf-8-sig"), "twelve"),
        ("[reelcap]\r\nepochs = twelve\r\n".encode("utf-16"), "twelve"),
        ("# café\n[reelcap]\nepochs = twelve\n".encode("cp1252"), "twelve"),
        (b"[DEFAULT]\nepochs = 3\n[reelcap]\nepochs = twelve\n", "twelve"),
        (b"[DEFAULT]\nmany = twelve\n[reelcap]\nepochs = %(many)s\n", "twelve"),
        (b"[reelcap]\nepochs = 10%\n", "10%"),
        (b"[reelcap]\nepochs = ${NO_SUCH_NAME}\n", "NO_SUCH_NAME"),
        (b"[reelcap]\nepochs = 1\nepochs = 2\n", "luigi.cfg, line 3: [reelcap] sets epochs twice"),
        (b"epochs = 1\n", "luigi.cfg, line 1: there is no section"),
        (b"[reelcap]\nepochs\n", "luigi.cfg, line 2: this is no setting"),
    ],
    ids=range(10),
)
def test_luigi_cfg_is_read_or_refused_in_a_sentence(tmp_path, content, message):
    (tmp_path / "luigi.cfg").write_bytes(content)
    for command in (
        [BIN / "luigi", "--module", "tasks", "ReadCorpus", "--dry-run"],
        [BIN / "reelcap", "settings"],
    ):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode and message in done.stderr and "Traceback" not in done.stderr
