"""Real dask.distributed processes: our own, and a scheduler that the user started."""

import os
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import dask.config
import psutil
import pytest
from distributed import Client, Security

from pipeline.corpus.user_files import UserFiles, digest_files
from pipeline.executors import gpus
from pipeline.executors.base import Call
from pipeline.executors.chunks import run_job
from pipeline.executors.config import ExecutorConfig
from pipeline.executors.dask_executor import connect
from pipeline.executors.processes import LocalWorkers
from pipeline.runtime.errors import PipelineError
from pipeline.runtime.processes import child_environment
from pipeline.settings.resolve import resolve
from tests.conftest import BIN
from tests.pipeline.executors import chores
from tests.pipeline.executors.chores import Touching, results_of
from tests.processes import free_port, has_ended, wait_for

pytestmark = pytest.mark.slow


def config_of(executor, folder, **values):
    settings = resolve({"test": values})
    return ExecutorConfig(executor, settings.general, settings.cluster, folder)


def driver_of(opening, note):
    """Start a driver process whose worker runs `linger`."""
    program = (
        "import sys; from pathlib import Path; from tests.pipeline.executors.chores import *\n"
        "from pipeline.executors.processes import LocalWorkers\n"
        "from pipeline.executors.dask_executor import connect\n"
        f"results_of({opening}, Call('train', partial(linger, Path(sys.argv[1]))))"
    )
    return subprocess.Popen([sys.executable, "-c", program, note], env=os.environ | child_environment())


def test_a_worker_keeps_its_cache_and_returns_its_log_lines_and_errors(tmp_path, monkeypatch):
    logged = []
    monkeypatch.setattr("pipeline.executors.dask_executor.log.log", lambda *line: logged.append(line[-1]))
    with LocalWorkers(tmp_path, 1, []) as executor:
        first, second = results_of(executor, *(Call("extract", chores.describe) for _ in range(2)))
        with pytest.raises(PipelineError, match="that will not do"):
            executor.finish(Call("extract", chores.refuse), "Refusing")
    assert first["made"] == second["made"]
    assert first["pid"] != os.getpid()
    assert logged == ["logged on the worker"] * 2
    assert has_ended(first["pid"])
    assert list(tmp_path.iterdir()) == []


def test_clients_without_the_key_are_refused_and_no_http_is_served(tmp_path):
    with LocalWorkers(tmp_path, 1, []) as executor:
        assert executor.address.startswith("tls://127.0.0.1:")
        assert executor.key_file.stat().st_mode & 0o077 == 0
        with pytest.raises(OSError, match="Timed out|TLS"):
            Client(executor.address, security=Security.temporary(), timeout=2, set_as_default=False)
        pages = executor.client.cluster.scheduler.http_server
        assert pages.address == "127.0.0.1"
        with pytest.raises(HTTPError, match="404"):
            build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{pages.port}/json/identity.json")


def test_an_item_that_kills_workers_is_named_and_the_rest_are_done(tmp_path):
    job = Touching(tmp_path)
    with LocalWorkers(tmp_path / "jobs", 1, []) as executor:
        run_job(job, ["a", "b", "poison", "c"], executor)
    assert job.missing("abc") == []
    assert list(job.crashes) == ["poison"]
    assert "signal 9" in job.crashes["poison"]


def test_each_free_gpu_gets_a_worker_that_sees_it_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,2,7")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 3)
    monkeypatch.setattr(gpus, "failing_gpus", lambda *_: [])
    monkeypatch.setattr(gpus, "lock_file", lambda gpu: tmp_path / f"{gpu}.lock")
    assert gpus.usable_gpus("cuda:1") == {1: "2"}
    assert gpus.usable_gpus("cpu") == {}
    with gpus.locked_gpus(["2"], 1), config_of("local", tmp_path).open("extract", many=True) as executor:
        seen = {}
        while len(seen) < executor.width("extract"):
            found = results_of(executor, *(Call("extract", partial(chores.describe, 1)) for _ in range(2)))
            seen |= {worker["pid"]: worker["env"]["CUDA_VISIBLE_DEVICES"] for worker in found}
    assert sorted(seen.values()) == ["5", "7"]


def test_a_task_waits_for_a_gpu_that_another_has(tmp_path, monkeypatch):
    monkeypatch.setattr(gpus, "lock_file", lambda gpu: tmp_path / f"{gpu}.lock")
    with ExitStack() as first, ExitStack() as second:
        taken = [stack.enter_context(gpus.locked_gpus(["0", "1"], 1)) for stack in (first, second)]
        monkeypatch.setattr(gpus.time, "sleep", lambda _: second.close())
        with gpus.locked_gpus(["0", "1"], 1) as third:
            assert [*taken, third] == [["0"], ["1"], ["1"]]


def test_workers_end_with_a_driver_that_is_killed(tmp_path):
    note = tmp_path / "pid"
    with driver_of(f"LocalWorkers(Path({str(tmp_path)!r}), 1, [])", note) as driver:
        wait_for(note.exists)
        driver.kill()
    wait_for(lambda: has_ended(int(note.read_text())), 30)


def test_workers_read_a_large_data_sets_media(tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.corpus.user_files.BYTES_FOR_WORKERS", 0)
    monkeypatch.setattr("pipeline.executors.config.InProcess", None)
    (tmp_path / "a").write_text("some")
    assert UserFiles(tmp_path, ["a"], tmp_path).digests(config_of("dask", tmp_path)) == digest_files(
        tmp_path, ["a"]
    )


@pytest.fixture(scope="module")
def their_scheduler(tmp_path_factory):
    """With a worker under a nanny, as `dask worker` starts one."""
    port, folder = free_port(), tmp_path_factory.mktemp("dask")
    address, quiet = f"tcp://127.0.0.1:{port}", ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:
        for line in (["scheduler", "--port", str(port)], ["worker", address, "--nthreads", "2"]):
            command = [BIN / "dask", *line, *quiet, "--no-dashboard"]
            process = subprocess.Popen(command, cwd=folder, env=os.environ | child_environment())
            stack.enter_context(process)
            stack.callback(process.terminate)
        yield address


def test_a_users_worker_takes_its_threads_from_its_allocation(their_scheduler, tmp_path):
    with config_of("dask", tmp_path, **{"dask.scheduler": their_scheduler}).open("extract") as executor:
        [worker] = results_of(executor, Call("extract", chores.describe))
    assert worker["cores"] == min(2, len(os.sched_getaffinity(0)))


def test_a_users_worker_can_start_a_decoder(their_scheduler, tiny_run, tmp_path, luigi):
    flags = [*tiny_run.flags_for(tmp_path), "--set", f"dask.scheduler={their_scheduler},frame_size=0"]
    log = luigi("ExtractFeatures", "--backbone", "grey", "--executor", "dask", *flags).stderr
    assert "30 items; decoded 30" in log
    with Client(their_scheduler, set_as_default=False) as client:
        assert list(client.run(lambda: psutil.Process().children()).values()) == [[]]


def test_a_users_worker_gives_up_the_call_of_a_killed_driver(their_scheduler, tmp_path):
    note = tmp_path / "pid"
    with driver_of(f"connect({their_scheduler!r})", note) as driver:
        wait_for(note.exists)
        driver.kill()
    wait_for(note.with_suffix(".stopped").exists, 60)


def test_a_scheduler_that_is_not_there_is_named():
    address = f"tcp://127.0.0.1:{free_port()}"
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
        pytest.raises(PipelineError, match=address),
    ):
        connect(address)
