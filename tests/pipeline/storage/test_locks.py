"""Real locks. Each belongs to an open file, so one process can stand in for several."""

import errno
import fcntl
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pipeline.runtime.errors import PipelineError
from pipeline.storage import mounts
from pipeline.storage.locks import is_held, lock_of, locked, try_lock
from tests.processes import wait_for

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has these locks")


@pytest.fixture
def path(tmp_path):
    return lock_of(tmp_path / "output")


@pytest.fixture
def pool():
    threads = ThreadPoolExecutor(4)
    yield threads
    threads.shutdown(wait=False)


@pytest.fixture
def on_other_nodes(monkeypatch):
    """As on GPFS, where `flock` says nothing of other nodes."""
    monkeypatch.setattr(fcntl, "flock", lambda file, operation: None)


def wait_until_blocked_on(path):
    inode = f":{path.stat().st_ino} "
    locks = Path("/proc/locks")
    wait_for(lambda: any("->" in line and inode in line for line in locks.read_text().splitlines()), 30)


def assert_excludes(path):
    with try_lock(path):
        assert (try_lock(path), try_lock(path, shared=True), is_held(path)) == (None, None, True)
    with try_lock(path, shared=True), try_lock(path, shared=True):
        assert (try_lock(path), is_held(path)) == (None, False)
    with try_lock(path, wait=True):
        assert is_held(path)
    assert not is_held(path)


def test_a_writer_keeps_out_all_others_and_shared_holders_only_writers(path):
    assert_excludes(path)


@on_linux
def test_locks_exclude_across_nodes(path, on_other_nodes):
    assert_excludes(path)


@on_linux
def test_a_writer_waits_for_one_on_another_node(path, on_other_nodes, pool):
    with try_lock(path):
        waiting = pool.submit(try_lock, path, wait=True)
        wait_until_blocked_on(path)
        assert not waiting.done()
    with waiting.result(30):
        assert is_held(path)


def refusing(code):
    def refuse(*arguments):
        raise OSError(code, os.strerror(code))

    return refuse


def test_other_systems_exclude_with_flock(path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "fcntl", refusing(errno.EINVAL))
    assert_excludes(path)


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EINVAL])
def test_a_file_system_without_locks_is_refused(path, monkeypatch, code):
    monkeypatch.setattr(fcntl, "flock", refusing(code))
    monkeypatch.setattr(fcntl, "fcntl", refusing(code))
    with pytest.raises(PipelineError, match="has no locks"):
        try_lock(path)


@on_linux
def test_a_lock_file_that_is_removed_during_the_wait_is_made_again(path, pool):
    with try_lock(path):
        waiting = pool.submit(try_lock, path, wait=True)
        wait_until_blocked_on(path)
        path.unlink()
    with waiting.result(30):
        assert try_lock(path) is None


@pytest.mark.parametrize("exists", [False, True])
def test_a_link_in_place_of_a_lock_file_is_not_followed(path, tmp_path, exists):
    target = tmp_path / "notes.txt"
    if exists:
        target.write_text("mine")
    path.symlink_to(target)
    with pytest.raises(PipelineError, match="symbolic link. Remove the link"), locked(tmp_path / "output"):
        pass
    assert not is_held(path)
    assert target.read_text() == "mine" if exists else not target.exists()


def test_is_held_creates_no_file(path):
    assert not is_held(path)
    assert not path.exists()


@on_linux
def test_is_held_works_on_a_read_only_file_system(path):
    def in_read_only_mount(*command):
        script = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && exec "$@"'
        line = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, path.parent, *command]
        return subprocess.run(line, capture_output=True, text=True)

    if not shutil.which("unshare") or in_read_only_mount("true").returncode:
        pytest.skip("this user cannot make a mount namespace")
    ask = f"from pipeline.storage.locks import Path, is_held; print(is_held(Path({str(path)!r})))"
    with try_lock(path):
        assert in_read_only_mount(sys.executable, "-c", ask).stdout == "True\n"
    assert in_read_only_mount(sys.executable, "-c", ask).stdout == "False\n"


@pytest.mark.parametrize(
    ("mounted", "option"),
    [
        ("lustre rw,localflock,lazystatfs", "localflock"),
        ("lustre rw,flock,lazystatfs", ""),
        ("nfs rw,vers=3,nolock,local_lock=all", "nolock"),
        ("nfs4 rw,local_lock=all", "local_lock=all"),
        ("nfs4 rw,local_lock=posix", "local_lock=posix"),
        ("nfs4 rw,local_lock=flock", ""),
        ("nfs4 rw,local_lock=none", ""),
        ("cifs rw,nobrl", "nobrl"),
        ("beegfs rw,cfgFile={folder}/false.conf", "tuneUseGlobalFileLocks=false"),
        ("beegfs rw,cfgFile={folder}/absent.conf", "tuneUseGlobalFileLocks=false"),
        ("beegfs rw,cfgFile={folder}/true.conf", ""),
        ("gpfs rw", ""),
    ],
)
def test_a_mount_whose_locks_are_local_is_named_once(tmp_path, monkeypatch, mounted, option):
    for value in ("true", "false"):
        config = f"# tuneUseGlobalFileLocks = true\ntuneUseGlobalFileLocks    = {value}\n"
        (tmp_path / f"{value}.conf").write_text(config)
    (tmp_path / "mounts").write_text(
        f"hidden {tmp_path}/shared\\040disk nfs rw,nolock 0 0\n"
        f"server {tmp_path}/shared\\040disk {mounted.format(folder=tmp_path)} 0 0\n"
        f"other {tmp_path}/shared nfs rw,nolock 0 0\n"
        "root / ext4 rw 0 0\n"
    )
    logged = []
    monkeypatch.setattr(mounts, "MOUNTS", tmp_path / "mounts")
    monkeypatch.setattr(mounts.log, "warning", lambda line, *parts: logged.append(line % parts))
    (tmp_path / "shared disk").mkdir()
    (tmp_path / "work").symlink_to("shared disk")
    with locked(tmp_path / "work/features/a"), locked(tmp_path / "work/training/b"):
        pass
    start = f"{tmp_path}/shared disk is {mounted.split()[0]} with {option}"
    assert [line.partition(", so")[0] for line in logged] == ([start] if option else [])
