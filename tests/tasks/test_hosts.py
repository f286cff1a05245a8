"""A Dask cluster on four hosts that share a disk, of which one loses its link in mid-stage."""

import os
import subprocess
from contextlib import ExitStack

import pytest

from benchmarks.kills import features_of
from data.demo import generate_demo
from pipeline.cache.shards import MANIFEST_FILE
from tests.conftest import BIN
from tests.hosts import can_make_hosts, network
from tests.processes import wait_for

CLIPS = 60
STAGE = [
    "ExtractFeatures",
    "--backbone",
    "resnet18",
    "--set",
    "weights.resnet18=random,shard_size=1,frames=4",
]
SECONDS = 11  # the least that Dask allows; its own timeouts are 30
TIMEOUTS = {f"DASK_DISTRIBUTED__COMM__TIMEOUTS__{name}": f"{SECONDS}s" for name in ("TCP", "CONNECT")}


@pytest.fixture(scope="module")
def clips(luigi, tmp_path_factory):
    if not can_make_hosts():
        pytest.skip("network namespaces need root and iproute2")
    folder = tmp_path_factory.mktemp("hosts")
    generate_demo(folder / "clips", CLIPS)
    luigi(*STAGE, "--dataset", folder / "clips", "--work-dir", folder / "local")
    return folder / "clips"


@pytest.mark.parametrize("comes_back", [False, True], ids=["for good", "for a while"])
def test_a_run_outlives_a_cut_link_and_has_the_same_features(clips, tmp_path, comes_back):
    work, log = tmp_path / "work", tmp_path / "driver.log"
    with network(4) as (head, login, *nodes), ExitStack() as stack:

        def start(host, name, *arguments):
            output = stack.enter_context((tmp_path / f"{name}.log").open("w"))
            options = {"cwd": tmp_path, "env": os.environ | TIMEOUTS, "stdout": output, "stderr": output}
            process = stack.enter_context(subprocess.Popen(host.command(*arguments), **options))
            stack.callback(process.kill)
            return process

        scheduler, quiet = f"tcp://{head.address}:8786", ["--no-dashboard", "--interface", "eth0"]
        start(head, "scheduler", BIN / "dask", "scheduler", *quiet)
        wait_for(lambda: "Scheduler at" in (tmp_path / "scheduler.log").read_text())
        for node in nodes:
            options = ["--no-nanny", "--nthreads", 1, "--name", f"node{node.number}", *quiet]
            start(node, node.name, BIN / "dask", "worker", scheduler, *options)
        wait_for(
            lambda: (tmp_path / "scheduler.log").read_text().count("Starting worker compute stream") == 2
        )

        flags = [
            "--dataset",
            clips,
            "--work-dir",
            work,
            "--executor",
            "dask",
            "--set",
            f"dask.scheduler={scheduler}",
        ]
        driver = start(login, "driver", BIN / "luigi", "--module", "tasks", *STAGE, *flags)
        wait_for(
            lambda: len(list(work.glob(f"shards/*/[!.]*/{MANIFEST_FILE}"))) >= 4 or driver.poll() is not None
        )
        nodes[0].plug(False)
        if comes_back:
            wait_for(lambda: "continues with another worker" in log.read_text() or driver.poll() is not None)
            nodes[0].plug(True)
        assert driver.wait(240) == 0, log.read_text()

    assert (
        f"continues with another worker: the Dask worker node{nodes[0].number} went away" in log.read_text()
    )
    assert "Traceback" not in log.read_text()
    assert features_of(work) == features_of(clips.with_name("local")) != {}
