"""luigi.cfg is read as Luigi reads it, and `reelcap` names the cause when Luigi refuses it."""

import subprocess

import pytest

from tests.conftest import BIN


def refusal(folder, content, command):
    """Run a new process, since Luigi parses the file while it is being imported."""
    (folder / "luigi.cfg").write_bytes(content)
    done = subprocess.run([BIN / "reelcap", command], cwd=folder, capture_output=True, text=True)
    assert done.returncode and "Traceback" not in done.stderr
    return done.stderr


@pytest.mark.parametrize(
    "content, message",
    [
        ("[reelcap]\nepochs = 2\n".encode("utf-8-sig"), "luigi.cfg starts with a byte-order mark"),
        ("[reelcap]\r\nepochs = 2\r\n".encode("utf-16"), "luigi.cfg is not UTF-8"),
        ("# café\n[reelcap]\nepochs = 2\n".encode("cp1252"), "luigi.cfg is not UTF-8"),
        (b"[reelcap]\nepochs = 1\nepochs = 2\n", "luigi.cfg, line 3: [reelcap] sets epochs twice"),
        (b"[marn]\n[marn]\n", "luigi.cfg, line 2: there is a second [marn]"),
        (b"epochs = 1\n", "luigi.cfg, line 1: a section must come first"),
        (b"[reelcap]\nepochs\n", "luigi.cfg, line 2: write it as name = value"),
        (b"[DEFAULT]\nepochs = 3\n[reelcap]\nepochs = twelve\n", "twelve"),
        (b"[DEFAULT]\nmany = twelve\n[reelcap]\nepochs = %(many)s\n", "twelve"),
        (b"[reelcap]\nepochs = 10%\n", "10%"),
        (b"[reelcap]\nepochs = ${NO_SUCH_NAME}\n", "NO_SUCH_NAME"),
    ],
    ids=range(11),
)
def test_settings_names_the_fault(tmp_path, content, message):
    assert message in refusal(tmp_path, content, "settings")


def test_doctor_names_the_fault_too(tmp_path):
    assert "byte-order mark" in refusal(tmp_path, "# mine\n[reelcap]\n".encode("utf-8-sig"), "doctor")


def test_a_run_without_the_file_does_not_mention_it(luigi, tmp_path):
    assert "luigi.cfg" not in luigi("ReadCorpus", "--dry-run", cwd=tmp_path).stderr
