"""Whatever goes wrong, the run says why, and running it again gives what an unbroken run does."""

import os
import random
import resource
import shutil
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from benchmarks.kills import Campaign, outputs_of
from pipeline.cache.shards import ItemCache
from pipeline.decoding.errors import Cause, DecodeError
from pipeline.features.shards import FeatureEncoding
from pipeline.features.store import open_store
from tests.commands import BIN, start_luigi
from tests.conftest import TinyRun
from tests.processes import has_ended, wait_for
from tests.tasks.folders import copy_of, newest, stages_in


def extraction(run, work, dataset=None):
    """Of grey frames, which need no network."""
    return [
        "ExtractFeatures",
        "--backbone",
        "grey",
        "--frames",
        2,
        *run.flags_for(work, dataset),
        "--set",
        "frame_size=0",
    ]


def store_of(work):
    store = open_store(newest(work, "features/grey-pixels-x2-*"))
    return {item_id: store[item_id].tobytes() for item_id in store.ids}


@pytest.fixture(scope="module")
def unbroken(tiny_run, luigi, tmp_path_factory):
    work = tmp_path_factory.mktemp("unbroken")
    luigi(*extraction(tiny_run, work))
    return store_of(work)


def stopped_decoder(driver):
    """As soon as it has started, so that it hangs with all the videos before it."""

    def find():
        assert driver.is_running()
        for child in psutil.Process(driver.pid).children(True):
            with suppress(psutil.NoSuchProcess):  # the driver's other children come and go
                if "pipeline.decoding.worker" in child.cmdline():
                    return child
        return None

    decoder = wait_for(find)
    decoder.suspend()
    return decoder


def test_a_few_random_faults_lose_nothing(tmp_path):
    campaign = Campaign(tmp_path, ["local", "dask"], random.Random(0))
    campaign.run(faults=5)
    assert campaign.faults.total() >= 5
    assert campaign.problems == []
    assert outputs_of(tmp_path / "unbroken").keys() >= {"results", "marn"}


@pytest.mark.parametrize(
    ("sent", "workers", "said"),
    [(signal.SIGTERM, 1, "Stopped by SIGTERM"), (signal.SIGINT, 1, "Interrupted"), (signal.SIGKILL, 2, "")],
)
def test_a_signal_ends_the_run_and_all_its_processes_while_a_decoder_hangs(
    tiny_run, unbroken, tmp_path, luigi, sent, workers, said
):
    command = extraction(tiny_run, tmp_path)
    with start_luigi(*command, "--set", "decode_timeout=900", "--workers", workers, cwd=tmp_path) as driver:
        stopped_decoder(driver)
        family = psutil.Process(driver.pid).children(True)
        os.kill(driver.pid, sent)
        done = driver.wait(timeout=120)
    assert done.returncode != 0
    assert said in done.stderr
    assert "Traceback" not in done.stderr
    wait_for(lambda: all(has_ended(member.pid) for member in family), 30)
    luigi(*command)
    assert store_of(tmp_path) == unbroken


def test_a_full_disk_is_named_and_nothing_half_written_counts(tiny_run, unbroken, tmp_path, luigi):
    command = extraction(tiny_run, tmp_path)
    full = subprocess.run(
        [BIN / "luigi", "--module", "tasks", *map(str, command)],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
    )
    assert full.returncode != 0
    assert "File too large. Fix that and run again." in full.stderr
    assert "Traceback" not in full.stderr
    assert "decoded 30" in luigi(*command).stderr
    assert store_of(tmp_path) == unbroken
    assert not list(tmp_path.rglob("*.tmp"))


@pytest.mark.parametrize("harm", ["cut", "deleted"])
def test_a_damaged_shard_costs_that_shard(tiny_run, unbroken, tmp_path, luigi, harm):
    command = extraction(tiny_run, tmp_path)
    luigi(*command)
    file = next(path for path in tmp_path.glob("shards/*/*/features/c.*") if path.stat().st_nlink == 2)
    if harm == "cut":
        os.truncate(file, 100)
    else:
        shutil.rmtree(file.parents[1])
        next(tmp_path.glob("features/*/features.zarr/features/c.0.*")).unlink()
    assert "decoded 8 " in luigi(*command).stderr
    assert store_of(tmp_path) == unbroken


def test_a_data_set_that_moves_in_mid_run_stops_it_and_no_video_is_called_broken(
    tiny_run, unbroken, tmp_path, luigi
):
    run = TinyRun(shutil.copytree(tiny_run.dataset, tmp_path / "here"), tmp_path / "work")
    with start_luigi(*extraction(run, run.work), "--set", "max_failures=1", cwd=tmp_path) as driver:
        decoder = stopped_decoder(driver)
        moved = run.dataset.rename(tmp_path / "there")
        decoder.resume()
        assert "was there when the run began" in driver.wait().stderr
    luigi(*extraction(run, run.work, moved))
    assert store_of(run.work) == unbroken


def test_failed_videos_are_tried_again_alone_and_only_a_change_retrains(tiny_run, tmp_path, luigi):
    run = copy_of(tiny_run, tmp_path)
    clip = sorted(run.dataset.rglob("*.mp4"))[0]
    sound, command = clip.read_bytes() + b"\0\0\0\x08free", ["Train", "--captioner", "sat-soft", *run.flags]
    clip.write_bytes(bytes(len(sound)))  # as a file that is still being copied may read
    stat = clip.stat()
    assert "--retry-failed" in luigi(*command).stderr
    assert stages_in(luigi(*command).stderr) == []

    log = luigi(*command, "--retry-failed").stderr
    assert "29 items, 1 left out; decoded 1 " in log
    assert [stage.split()[0] for stage in stages_in(log)] == ["ExtractFeatures"]

    clip.write_bytes(sound)
    os.utime(clip, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    log = luigi(*command, "--retry-failed").stderr
    assert "30 items; decoded 1 " in log
    assert "Train sat-soft-cross-entropy" in stages_in(log)


def test_a_run_that_stopped_on_time_outs_tries_them_again_by_itself(tiny_run, unbroken, tmp_path, luigi):
    command = extraction(tiny_run, tmp_path)
    luigi(*command)
    cache = ItemCache(next(tmp_path.glob("shards/[!.]*")), FeatureEncoding(), 8)
    shard = next(shard for shard in cache.shards() if len(shard.keys) == 8)
    for folder in (shard.folder, tmp_path / "features"):
        shutil.rmtree(folder)
    cache.write_shard(dict.fromkeys(shard.keys, DecodeError(Cause.TIMED_OUT, "no answer")))
    assert "30 items; decoded 8 " in luigi(*command).stderr
    assert store_of(tmp_path) == unbroken
