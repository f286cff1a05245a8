"""The real command through Dask, Slurm and luigid gives what it gives by itself."""

import os
import subprocess
from pathlib import Path

import pytest

from benchmarks.kills import outputs_of
from tests.commands import BIN, start_luigi
from tests.conftest import TinyRun
from tests.processes import free_port, output_of, wait_for
from tests.slurm import jobs
from tests.tasks.folders import copy_of, newest, stages_in

ONE_THREAD = {"OMP_NUM_THREADS": "1"}  # for results that are equal to the bit
ON_SLURM = ["--executor", "slurm", "--set", "slurm.interface=lo,slurm.cpus=1,slurm.jobs=2"]
BOTH = ["--captioners", "cam-rnn,sat-hard", "--set", "motion_backbone=none"]


@pytest.fixture(scope="module")
def expected(tiny_run, luigi, tmp_path_factory):
    work = tmp_path_factory.mktemp("local")
    luigi("RunAll", *tiny_run.flags_for(work), *BOTH, env=ONE_THREAD)
    return outputs_of(work)


def test_dask_gives_the_local_features_weights_and_scores(tiny_run, expected, tmp_path, luigi):
    flags = [*tiny_run.flags_for(tmp_path), *BOTH, "--executor", "dask", "--set", "processes=2"]
    assert "decoded 30" in luigi("RunAll", *flags, env=ONE_THREAD).stderr
    assert outputs_of(tmp_path) == expected


def test_slurm_gives_them_too_with_captioners_side_by_side(slurm, tiny_run, expected, tmp_path):
    work, seen = tmp_path / "it's a work folder", []
    flags = [*tiny_run.flags_for(work), *BOTH, *ON_SLURM, "--set", "slurm.extract.partition=cards"]
    with start_luigi("RunAll", *flags, cwd=tmp_path) as driver:
        wait_for(lambda: seen.append(jobs(columns="%P %j")) or not driver.is_running(), 800)
        done = driver.wait()
    assert done.returncode == 0, done.stderr
    assert outputs_of(work) == expected
    kinds = [[job.rpartition("-")[0].replace("reelcap-", "") for job in now] for now in seen]
    assert {kind for now in kinds for kind in now} == {
        "plain decode",
        "cards extract",
        "plain train",
        "plain score",
    }
    assert ["plain train"] * 2 in kinds
    assert not list(work.glob("frames/*/[!.]*")) + list(work.glob("jobs/*"))
    wait_for(lambda: not jobs(), 30)


def test_an_ensemble_is_the_same_from_slurm(slurm, tiny_run, tmp_path, luigi):
    command = ["Predict", "--captioners", "best", "--set", "best.samples=6,best.neighbours=3"]
    near, far = copy_of(tiny_run, tmp_path / "a"), copy_of(tiny_run, tmp_path / "b")
    luigi(*command, *near.flags, env=ONE_THREAD)
    luigi(*command, *far.flags, *ON_SLURM, env=ONE_THREAD)
    for name in ("weights.safetensors", "library.safetensors"):
        assert len({(newest(run.work, "trained/best-*") / name).read_bytes() for run in (near, far)}) == 1
    wait_for(lambda: not jobs(), 30)


def test_a_cancelled_training_job_is_submitted_again_and_resumes_in_mid_epoch(
    slurm, tiny_run, tmp_path, luigi
):
    broken, unbroken = copy_of(tiny_run, tmp_path / "a"), copy_of(tiny_run, tmp_path / "b")
    command = ["Train", "--captioner", "sat-hard"]
    longer = ["--set", "epochs=1,min_steps=300,checkpoint_minutes=0.002"]
    with start_luigi(*command, *broken.flags, *longer, *ON_SLURM, cwd=tmp_path) as driver:
        wait_for(lambda: any(broken.work.glob("training/*.partial/epoch-00000_*.safetensors")))
        output_of("scancel", *jobs())
        done = driver.wait()
    assert done.returncode == 0, done.stderr
    assert "CANCELLED" in done.stderr
    assert "resuming after batch" in done.stderr
    luigi(*command, *unbroken.flags, *longer, env=ONE_THREAD)
    weights = (newest(run.work, "training/sat-hard-*") / "weights.safetensors" for run in (broken, unbroken))
    assert len({path.read_bytes() for path in weights}) == 1


def test_the_chain_of_jobs_leaves_run_all_nothing_to_do(slurm, tiny_run, expected, tmp_path, luigi):
    flags, script = (
        [*tiny_run.flags_for(tmp_path / "a b"), *BOTH],
        Path(__file__).parents[2] / "docs/slurm-chain.sh",
    )
    sizes = {"CPU_JOB": "--cpus-per-task=1", "GPU_JOB": "--cpus-per-task=1 --partition=cards"}
    environment = os.environ | sizes | ONE_THREAD | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    subprocess.run([script, "2", *flags], cwd=tmp_path, env=environment, check=True)
    wait_for(lambda: not jobs("PENDING,RUNNING,COMPLETING"), 800)
    logs = "".join(path.read_text() for path in tmp_path.glob("slurm-*.out"))
    assert [f"Part {part} of 2: decoded 15 " in logs for part in (1, 2)] == [True, True], logs
    assert logs.count("decoded") == 2
    assert stages_in(luigi("RunAll", *flags).stderr) == []
    assert outputs_of(tmp_path / "a b") == expected


def test_luigid_with_several_workers(tiny_run, expected, tmp_path, luigi):
    port, run = free_port(), TinyRun(tiny_run.dataset, tmp_path / "work")
    daemon = [
        BIN / "luigid",
        "--address",
        "127.0.0.1",
        "--port",
        str(port),
        "--state-path",
        tmp_path / "state",
    ]
    with subprocess.Popen(daemon, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as scheduler:
        try:
            next(line for line in scheduler.stderr if "Scheduler starting up" in line)
            scheduler.stderr.close()
            where = ["--scheduler-url", f"http://127.0.0.1:{port}", "--workers", 3]
            log = luigi(
                "RunAll", *run.flags, *BOTH, *where, env=ONE_THREAD | {"no_proxy": "127.0.0.1"}
            ).stderr
        finally:
            scheduler.kill()
    assert log.count("decoded 30") == 1
    assert outputs_of(run.work) == expected


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--executor", "slurn"], "Did you mean 'slurm'?"),
        (["--set", "slurm.trian.time=5"], "Did you mean 'slurm.train.time'?"),
        (["--set", "slurm.memory=16"], "Write it as in 16GB"),
        (["--set", "slurm.gpus=4"], "one worker on one GPU"),
        (["--set", "slurm.scheduler_ports=9000-8000"], "a range such as 8786-8795"),
        (["--part", "0/4"], "Write one of 1/16"),
        (["--part", "array"], "sbatch --array"),
    ],
)
def test_a_wrong_cluster_setting_is_refused_before_any_work(luigi, tmp_path, flags, advice):
    done = luigi("ExtractFeatures", "--work-dir", tmp_path / "work", *flags, check=False)
    assert done.returncode != 0
    assert advice in done.stderr
    assert not (tmp_path / "work").exists()


def test_the_manuals_settings_are_valid_with_what_slurm_and_the_shell_expand(luigi, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/clusters.md").read_text()
    more = "score.prologue = export A=${NOT_SET_HERE}\n    module list\nscore.directives = --comment=%j\n"
    (tmp_path / "luigi.cfg").write_text(manual.partition("```ini")[2].partition("```")[0] + more)
    assert "to do" in luigi("RunAll", "--dry-run", cwd=tmp_path).stdout
