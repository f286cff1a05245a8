"""Two commands at once, spawned workers, a full disk and a read-only one give no traceback."""

import json
import shlex
import subprocess
import sys

import pytest

from pipeline.storage.locks import locked
from tests.commands import BIN, start_luigi
from tests.processes import wait_for
from tests.tasks.folders import read


def with_mount(mount, *command):
    """The command, in a namespace of its own in which the shell line `mount` has run."""
    if subprocess.run(["sh", "-c", "unshare --map-root-user --mount true"], capture_output=True).returncode:
        pytest.skip("this user cannot make a mount namespace")
    line = ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{mount} && exec "$@"', "sh", *command]
    done = subprocess.run(list(map(str, line)), capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return done


@pytest.mark.parametrize("second", ["", "beam_size=2"])
def test_two_commands_publish_in_turn(finished, luigi, tmp_path, second):
    luigi("Report", *finished.flags(second))
    (finished.work / "run.json").unlink()
    with locked(finished.work / "runs/publishing"):
        commands = [start_luigi("RunAll", *finished.flags(text), cwd=tmp_path) for text in ("", second)]
        wait_for(lambda: all("Waiting" in command.log for command in commands))
    for command in commands:
        with command:
            done = command.wait(timeout=120)
        log = done.stderr
        assert (done.returncode, "Traceback" in log, "kept" in log) == (0, False, False), log
    assert read(finished.work / "run.json")["stamp"]


def test_workers_that_are_spawned_finish_and_write_the_journal(pictures, reelcap, tmp_path):
    script = (
        "import multiprocessing, sys, luigi.cmdline\n"
        "multiprocessing.set_start_method('spawn')\n"
        "luigi.cmdline.luigi_run(sys.argv[1:])\n"
    )
    line = [sys.executable, "-c", script, "--module", "tasks", "RunAll", "--workers", "2", *pictures.flags()]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    assert "marn: base" in done.stdout
    [command] = json.loads(reelcap("status", "--work-dir", pictures.work, "--json").stdout)["commands"]
    assert {stage["state"] for stage in command["stages"]} == {"done"}


@pytest.mark.parametrize("name", ["out.h5", "out"])
def test_an_export_to_a_full_disk(finished, tmp_path, name):
    (small := tmp_path / "small").mkdir()
    export = f"{BIN}/reelcap export --work-dir {finished.work} --backbone grey --to {small / name}"
    script = f"{export}; echo $?; find {small} -name '*.tmp' -o -name '*.h5'"
    done = with_mount(f"mount -t tmpfs -o size=32k tmpfs {small}", "sh", "-c", script)
    assert done.stdout == "1\n"
    assert "No space left on device" in done.stderr


def test_a_workbook_on_a_full_disk_is_one_error(tmp_path):
    script = (
        "import pathlib, sys; from pipeline.storage.spreadsheets import write_spreadsheet\n"
        "try: write_spreadsheet(pathlib.Path(sys.argv[1]), ['caption'], [['a dog']])\n"
        "except OSError as error: print(error.strerror)"
    )
    mount = f"mount -t tmpfs -o size=4k tmpfs {tmp_path} && head -c 4096 /dev/zero > {tmp_path}/filler"
    done = with_mount(mount, sys.executable, "-c", script, tmp_path / "shots.xlsx")
    assert (done.stdout, done.stderr) == ("No space left on device\n", "")


@pytest.mark.parametrize("kilobytes", [64, 512, 1024])
def test_a_run_that_fills_the_disk_says_so_and_resumes_when_there_is_space(pictures, kilobytes):
    pictures.work.mkdir()
    run_all = shlex.join(map(str, [BIN / "luigi", "--module", "tasks", "RunAll", *pictures.flags()]))
    script = f"{run_all}; echo $?; mount -o remount,size=64m {pictures.work}; {run_all} >&2; echo $?"
    done = with_mount(f"mount -t tmpfs -o size={kilobytes}k tmpfs {pictures.work}", "sh", "-c", script)
    assert done.stdout == "1\n0\n"
    assert "No space left on device" in done.stderr


def test_a_read_only_work_folder_is_found_done_and_new_work_is_refused(finished, tmp_path):
    copy = finished.copy_to(tmp_path / "copy")  # so that there are digests to save, too
    mount = f"mount --bind {copy.work} {copy.work} && mount -o remount,bind,ro {copy.work}"
    run_all = [BIN / "luigi", "--module", "tasks", "RunAll"]
    assert with_mount(mount, *run_all, *copy.flags()).returncode == 0
    for command in (["status"], ["compare"], ["clean", "--dry-run"]):
        assert with_mount(mount, BIN / "reelcap", *command, "--work-dir", copy.work).returncode == 0
    refused = with_mount(mount, *run_all, *copy.flags("beam_size=2"))
    assert refused.returncode == 1
    assert "Read-only file system" in refused.stderr
