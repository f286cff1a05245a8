import os
import subprocess
import sys
import threading

import pytest

from pipeline.errors import PipelineError
from pipeline.executors import slurm as slurm_module
from pipeline.executors.base import Call, Lost
from pipeline.executors.slurm import SlurmWorkers
from pipeline.processes import child_environment
from pipeline.settings.resolve import resolve
from tests.pipeline.executors import chores
from tests.pipeline.executors.chores import results_of
from tests.processes import output_of, wait_for
from tests.slurm import jobs

pytestmark = pytest.mark.usefixtures("slurm")


def workers(folder, **values):
    typed = {
        f"slurm.{name.replace('_', '.')}": value for name, value in {"interface": "lo", **values}.items()
    }
    return SlurmWorkers(folder, resolve({"test": typed}).cluster)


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
        [decoding] = results_of(executor, Call("decode", chores.describe, ()))
        [extracting] = results_of(executor, Call("extract", chores.describe, ()))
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
        ({"prologue": "echo no such module; exit 3"}, "end before they connect: .*FAILED.*no such module"),
    ],
)
def test_a_job_that_cannot_start_is_reported_with_its_reason(tmp_path, settings, cause):
    with pytest.raises(PipelineError, match=cause), workers(tmp_path, **settings) as executor:
        results_of(executor, Call("train", chores.describe, ()))
    wait_for(lambda: not jobs(), 30)


def test_on_a_full_cluster_an_idle_worker_makes_room_and_the_wait_is_explained(tmp_path, monkeypatch):
    said = []
    monkeypatch.setattr(slurm_module, "QUIET_SECONDS", 0)
    monkeypatch.setattr(slurm_module.log, "info", lambda line, *parts: said.append(line % parts))
    monkeypatch.setattr("pipeline.executors.crew.IDLE_SECONDS", 1e9)
    with workers(tmp_path, cpus=4) as executor:
        results_of(executor, Call("decode", chores.describe, ()))
        executor.submit(Call("decode", chores.describe, (4,)))
        assert len(results_of(executor, Call("extract", chores.describe, ()))) == 2
    assert any("waiting to start. Slurm's reason is Resources" in line for line in said)


def test_a_worker_that_waited_for_its_gpu_is_not_left_idle_for_want_of_a_decoder(tmp_path):
    with workers(tmp_path, decode_directives="--begin=now+1hour") as executor:
        first, skipped = results_of(
            executor,
            Call("extract", chores.describe, ()),
            Call("decode", chores.refuse, (), is_optional=True),
        )
        assert skipped is None
        assert results_of(executor, Call("extract", chores.describe, ()))[0]["pid"] == first["pid"]


def test_scancel_and_the_wall_time_are_not_held_against_the_work(tmp_path):
    def cancel():
        wait_for((tmp_path / "a").exists)
        output_of("scancel", *jobs())

    threading.Thread(target=cancel).start()
    with workers(tmp_path, time="1") as executor:
        [cancelled] = results_of(executor, Call("train", chores.linger, (tmp_path / "a",)))
        [timed_out] = results_of(executor, Call("train", chores.linger, (tmp_path / "b",)))
        assert executor.finish(Call("train", chores.linger, (tmp_path / "b",)), "Train") == "went on"
    for lost, state in ((cancelled, "CANCELLED"), (timed_out, "TimeLimit")):
        assert isinstance(lost, Lost)
        assert lost.blameless
        assert state in lost.cause


def test_a_killed_drivers_jobs_are_released_even_those_that_wait(tmp_path):
    program = (
        "import sys; from pathlib import Path; from tests.pipeline.executors.test_slurm import *\n"
        "folder = Path(sys.argv[1])\n"
        "results_of(workers(folder, cpus=4), *(Call('train', chores.linger, (folder / n,)) for n in 'ab'))"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program, tmp_path], env=os.environ | child_environment()
    ) as driver:
        wait_for((tmp_path / "a").exists)
        assert sorted(jobs(columns="%T")) == ["PENDING", "RUNNING"]
        driver.kill()
    wait_for(lambda: not jobs(), 30)
    assert not list(tmp_path.glob("*/key.pem"))
