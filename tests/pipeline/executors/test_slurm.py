import os
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from pipeline.executors import slurm as slurm_module
from pipeline.executors import worker_pool
from pipeline.executors.base import Call, Lost
from pipeline.executors.slurm import SlurmWorkers
from pipeline.runtime.errors import PipelineError
from pipeline.runtime.processes import child_environment
from pipeline.settings.resolve import resolve
from tests.pipeline.executors import chores
from tests.pipeline.executors.chores import results_of
from tests.processes import free_port, output_of, wait_for
from tests.slurm import jobs

pytestmark = pytest.mark.usefixtures("slurm")


def workers(folder, **values):
    """`train_time` stands for slurm.train.time."""
    typed = {
        f"slurm.{name if name.endswith('_ports') else name.replace('_', '.')}": value
        for name, value in {"interface": "lo", **values}.items()
    }
    return SlurmWorkers(folder, resolve({"test": typed}).cluster)


@pytest.fixture
def logged(monkeypatch):
    lines = []
    monkeypatch.setattr(slurm_module, "QUIET_SECONDS", 0)
    monkeypatch.setattr(slurm_module.log, "info", lambda line, *parts: lines.append(line % parts))
    return lines


@pytest.fixture
def wrap_squeue(tmp_path, monkeypatch):
    """Replaces squeue with a shell command, in which {} is the real one."""

    def wrap(command):
        script = tmp_path / "bin" / "squeue"
        script.parent.mkdir()
        script.write_text("#!/bin/sh\n" + command.format(f'{shutil.which("squeue")} "$@"'))
        script.chmod(0o755)
        monkeypatch.setenv("PATH", f"{script.parent}:{os.environ['PATH']}")

    return wrap


@pytest.fixture
def resume_node():
    """The node is drained until this is called."""
    node = f"nodename={output_of('sinfo', '--noheader', '--format=%N').strip()}"
    subprocess.run(["scontrol", "update", node, "state=drain", "reason=test"], check=True)
    yield (resume := lambda: output_of("scontrol", "update", node, "state=resume"))
    resume()


def test_each_kind_gets_its_own_kind_of_job_from_an_awkward_folder(tmp_path):
    folder = tmp_path / 'it\'s $HOME; 100%j "so"'
    settings = {
        "gpus": 1,
        "cpus": 1,
        "extract_partition": "cards",
        "extract_cpus": 2,
        "extract_memory": "3GiB",
    }
    settings |= {"prologue": "export LOADED='a b'", "directives": "--comment=mine", "account": "lab"}
    with workers(folder, **settings) as executor:
        [decoding] = results_of(executor, Call("decode", chores.describe))
        [extracting] = results_of(executor, Call("extract", chores.describe))
        assert executor.address.startswith("tls://")
        job = extracting["env"]["SLURM_JOB_ID"]
        assert output_of("squeue", "-h", "-j", job, "-o", "%P %m %k %a %l").split() == [
            *("cards", "3G", "mine", "lab", "4:00:00")
        ]
    assert (decoding["env"]["SLURM_JOB_PARTITION"], decoding["cores"]) == ("plain", 1)
    assert "SLURM_JOB_GPUS" not in decoding["env"]
    assert extracting["env"]["CUDA_VISIBLE_DEVICES"] in ("0", "1")
    assert (extracting["env"]["LOADED"], extracting["env"]["OMP_NUM_THREADS"]) == ("a b", "2")
    wait_for(lambda: not jobs(), 30)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"partition": "nowhere"}, "Slurm refuses the train job: .*invalid partition"),
        # Slurm gives the first reason when the job is submitted, and the second once it has been scheduled.
        (
            {"partition": "cards", "time": "2-0"},
            "cannot start. Slurm's reason is Partition(Config|TimeLimit)",
        ),
        ({"cpus": 9}, "cannot start. Slurm's reason is PartitionConfig"),
        ({"prologue": "echo no such module; exit 3"}, "end before they connect: .*FAILED.*no such module"),
    ],
)
def test_a_job_that_cannot_start_is_reported_with_its_reason(tmp_path, settings, cause):
    with pytest.raises(PipelineError, match=cause), workers(tmp_path, **settings) as executor:
        results_of(executor, Call("train", chores.describe))
    wait_for(lambda: not jobs(), 30)


def test_on_a_full_cluster_an_idle_worker_makes_room_and_the_wait_is_explained(tmp_path, monkeypatch, logged):
    monkeypatch.setattr("pipeline.executors.worker_pool.IDLE_SECONDS", 1e9)
    with workers(tmp_path, cpus=4) as executor:
        results_of(executor, Call("decode", chores.describe))
        executor.submit(Call("decode", partial(chores.describe, 4)))
        assert len(results_of(executor, Call("extract", chores.describe))) == 2
    assert any("waiting to start. Slurm's reason is Resources" in line for line in logged)


def test_a_worker_that_waited_for_its_gpu_is_not_left_idle_for_want_of_a_decoder(tmp_path):
    with workers(tmp_path, decode_directives="--begin=now+1hour") as executor:
        first, skipped = results_of(
            executor,
            Call("extract", chores.describe),
            Call("decode", chores.refuse, is_optional=True),
        )
        assert skipped is None
        assert results_of(executor, Call("extract", chores.describe))[0]["pid"] == first["pid"]


def test_scancel_and_the_wall_time_do_not_count_as_crashes(tmp_path):
    def cancel():
        wait_for((tmp_path / "a").exists)
        output_of("scancel", *jobs())

    threading.Thread(target=cancel).start()
    with workers(tmp_path, time="1") as executor:
        [cancelled] = results_of(executor, Call("train", partial(chores.linger, tmp_path / "a")))
        [timed_out] = results_of(executor, Call("train", partial(chores.linger, tmp_path / "b")))
        assert executor.finish(Call("train", partial(chores.linger, tmp_path / "b")), "Train") == "went on"
    for lost, state in ((cancelled, "CANCELLED"), (timed_out, "TimeLimit")):
        assert isinstance(lost, Lost)
        assert lost.is_external
        assert state in lost.cause


def test_a_killed_drivers_jobs_are_released_even_those_that_wait(tmp_path):
    program = (
        "import sys; from pathlib import Path; from tests.pipeline.executors.test_slurm import *\n"
        "folder = Path(sys.argv[1])\n"
        "calls = [Call('train', partial(chores.linger, folder / name)) for name in 'ab']\n"
        "results_of(workers(folder, cpus=4), *calls)"
    )
    environment = os.environ | child_environment() | {"SCANCEL_PARTITION": "cards"}
    with subprocess.Popen([sys.executable, "-c", program, tmp_path], env=environment) as driver:
        wait_for((tmp_path / "a").exists)
        assert sorted(jobs(columns="%T")) == ["PENDING", "RUNNING"]
        driver.kill()
    wait_for(lambda: not jobs(), 30)
    assert not list(tmp_path.glob("*/key.pem"))


def test_a_job_in_a_hidden_partition_is_seen_whatever_the_users_defaults(tmp_path, monkeypatch, wrap_squeue):
    if os.getuid() == 0:  # who is shown every partition
        wrap_squeue("setpriv --reuid=65534 --regid=65534 --clear-groups {}")
    with monkeypatch.context() as patch:
        patch.setenv("SQUEUE_PARTITION", "plain")
        patch.setenv("SCANCEL_PARTITION", "plain")
        with workers(tmp_path, partition="secret") as executor:
            [worker] = results_of(executor, Call("train", chores.describe))
            executor.poll()
            assert executor.states == {worker["env"]["SLURM_JOB_ID"]: ("RUNNING", "None")}
            patch.delenv("SQUEUE_PARTITION")
            assert output_of("squeue", "--noheader") == "" or os.getuid()  # Slurm's own user sees it too
    wait_for(lambda: not jobs(), 30)


@pytest.mark.parametrize("reason", ["PartitionNodeLimit", "PartitionConfig"])
def test_a_job_waits_for_nodes_that_are_only_drained(tmp_path, logged, wrap_squeue, resume_node, reason):
    # squeue's manual gives this reason for such nodes. A cluster of one node gives others.
    wrap_squeue(f"{{}} | sed 's/|PENDING|.*/|PENDING|{reason}/'")
    with ThreadPoolExecutor() as threads, workers(tmp_path) as executor:
        resumed = threads.submit(
            lambda: (wait_for(lambda: any(reason in line for line in logged), 60), resume_node())
        )
        [worker] = results_of(executor, Call("train", chores.describe))
        resumed.result()
    assert worker["env"]["SLURM_JOB_PARTITION"] == "plain"


def test_a_job_that_no_node_could_start_is_reported_even_while_nodes_are_drained(tmp_path, resume_node):
    subprocess.run(["scontrol", "update", "partitionname=cards", "minnodes=2"], check=True)
    try:
        with (
            pytest.raises(PipelineError, match="cannot start. Slurm's reason is Partition(Config|NodeLimit)"),
            workers(tmp_path, partition="cards") as executor,
        ):
            results_of(executor, Call("train", chores.describe))
    finally:
        subprocess.run(["scontrol", "update", "partitionname=cards", "minnodes=0"], check=True)


def free_ports(count):
    """Return consecutive free ports below the ephemeral range."""
    rows = (range(first, first + count) for first in range(20000 + os.getpid() % 5000, 30000, count))
    return next(row for row in rows if not any(map(worker_pool.is_taken, row)))


def port_of(address):
    return int(address.rpartition(":")[2])


def test_stages_side_by_side_keep_to_the_ports_that_a_firewall_allows(tmp_path):
    a, b, c, d = free_ports(4)
    ports = {"scheduler_ports": f"{a}-{b}", "worker_ports": f"{c}-{d}"}
    with workers(tmp_path, **ports) as first, workers(tmp_path, **ports) as second:
        for executor in (first, second):
            assert "pid" in results_of(executor, Call("train", chores.describe))[0]
        assert [port_of(executor.address) for executor in (first, second)] == [a, b]
        assert [port_of(worker) for executor in (first, second) for worker in executor.workers()] == [c, d]


def test_a_stage_waits_for_the_only_port(tmp_path, logged):
    port = free_port()
    with socket.create_server(("127.0.0.1", port)) as other:
        threading.Thread(target=lambda: (wait_for(lambda: logged), other.close())).start()
        with workers(tmp_path, scheduler_ports=port) as executor:
            assert port_of(executor.address) == port
    assert "all of slurm.scheduler_ports are in use" in logged[0]


def test_a_stage_that_loses_a_port_to_another_takes_the_next(tmp_path, monkeypatch):
    a, b = free_ports(2)
    answers, is_taken = [False], worker_pool.is_taken
    monkeypatch.setattr(worker_pool, "is_taken", lambda port: answers.pop() if answers else is_taken(port))
    with socket.create_server(("127.0.0.1", a)), workers(tmp_path, scheduler_ports=f"{a}-{b}") as executor:
        assert port_of(executor.address) == b


def test_a_worker_with_no_free_port_names_the_setting(tmp_path, monkeypatch):
    monkeypatch.setattr(worker_pool, "MAX_LOSSES", 1)
    with (
        socket.create_server(("127.0.0.1", 0)) as other,
        pytest.raises(PipelineError, match="end before they connect.*slurm.worker_ports"),
        workers(tmp_path, worker_ports=other.getsockname()[1]) as executor,
    ):
        results_of(executor, Call("train", chores.describe))


def test_a_cluster_of_this_machine_alone_needs_no_interface(tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "localhost")
    with workers(tmp_path, interface="") as executor:
        assert "pid" in results_of(executor, Call("train", chores.describe))[0]
        assert executor.address.startswith("tls://127.0.0.1:")
