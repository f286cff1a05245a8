"""Choosing a device, on a machine whose GPUs are made up."""

import os
import subprocess

import pytest
import torch

from pipeline.executors import gpus
from pipeline.executors.gpus import failing_gpus, locked_gpus, usable_gpus
from pipeline.runtime import devices
from pipeline.runtime.devices import (
    AdaptiveBatch,
    choose_device,
    fault_of,
    move_to_device,
    restore_rng_states,
    rng_states,
)
from pipeline.runtime.errors import PipelineError
from pipeline.upkeep.machine import check_device

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture(autouse=True)
def warnings(monkeypatch, tmp_path):
    """What is logged in a new process outside Slurm."""
    for name in [name for name in os.environ if name.startswith(("SLURM_", "CUDA_VISIBLE"))]:
        monkeypatch.delenv(name)
    notes = []
    monkeypatch.setattr(devices.log, "warning", lambda line, *parts: notes.append(line % parts))
    monkeypatch.setattr(gpus, "lock_file", lambda gpu: tmp_path / f"{gpu}.lock")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    choose_device.cache_clear(), failing_gpus.cache_clear()
    yield notes
    choose_device.cache_clear(), failing_gpus.cache_clear()


@pytest.fixture
def cards(monkeypatch):
    """Each card is given by the error that its kernels raise, or by "" if they run."""

    def install(*errors, is_available=True):
        ones = torch.ones

        def on_card(*size, device="cpu"):
            device = torch.device(device)
            if device.type == "cuda" and (error := (errors or ["Found no NVIDIA driver"])[device.index or 0]):
                raise RuntimeError(f"{error}\nCompile with TORCH_USE_CUDA_DSA.")
            return ones(*size)

        monkeypatch.setattr(torch, "ones", on_card)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: is_available and bool(errors))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(errors))
        monkeypatch.setattr(torch.cuda, "get_device_name", str)
        # A child would not see these cards.
        monkeypatch.setattr(gpus, "failing_gpus", lambda numbers, _: failing_gpus(numbers, False))

    return install


@pytest.mark.parametrize(("error", "is_available"), [(NO_KERNEL, True), ("The driver is too old", False)])
def test_a_gpu_that_runs_no_kernel_is_passed_over_and_the_cause_is_given(
    cards, warnings, error, is_available
):
    cards(error, is_available=is_available)
    assert choose_device() == choose_device() == torch.device("cpu")
    assert [f"cannot use the GPU: {error}. Install" in warning for warning in warnings] == [True]
    assert usable_gpus("auto") == {}
    _, state, note = check_device()
    assert state == "absent" and error in note
    with pytest.raises(PipelineError, match=f"'cuda' cannot be used: {error}. Set"):
        choose_device("cuda")


@pytest.mark.parametrize(
    ("errors", "chosen", "usable"),
    [((), "cpu", []), (("",), "cuda", [0]), (("", NO_KERNEL), "cuda", [0]), ((NO_KERNEL, ""), "cuda:1", [1])],
)
def test_auto_takes_a_gpu_that_works_and_says_nothing(cards, warnings, errors, chosen, usable):
    cards(*errors)
    assert (str(choose_device()), list(usable_gpus("auto")), warnings) == (chosen, usable, [])
    assert check_device().state == "ok"


def test_a_gpu_that_another_task_has_filled_is_waited_for(cards):
    cards("CUDA error: out of memory")
    with locked_gpus(["0"], 1):
        assert usable_gpus("auto") == {0: "0"}


@pytest.mark.slow
def test_several_gpus_are_tried_in_another_process(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "98,99")
    monkeypatch.setattr(devices, "fault_of", lambda _: "")
    run, ended = subprocess.run, []
    monkeypatch.setattr(
        subprocess, "run", lambda *given, **how: ended.append(run(*given, **how)) or ended[-1]
    )
    assert usable_gpus("auto") == {}
    assert [child.returncode for child in ended] == [0]


def test_mps_is_tried_too(cards, warnings, monkeypatch):
    cards()
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(devices, "fault_of", lambda name: "MPS backend out of memory" * (name == "mps"))
    assert choose_device().type == "cpu"
    assert "MPS backend out of memory" in warnings[0]


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "meta", "hpu", ""])
def test_a_device_that_cannot_work_is_refused_by_name(name):
    with pytest.raises(PipelineError, match=f"The device '{name}' cannot be used"):
        choose_device(name)


def test_the_probe_leaves_the_rng_untouched():
    before = torch.get_rng_state()
    assert fault_of("cpu") == ""
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("errors", [(), (NO_KERNEL,)])
@pytest.mark.parametrize(
    "given", ["SLURM_JOB_GPUS=0", "SLURM_STEP_GPUS=2,3", "SLURM_GPUS_ON_NODE=1", "SLURM_SHARDS_ON_NODE=4"]
)
def test_a_job_that_cannot_use_its_gpu_fails_unless_it_asks_for_the_cpu(cards, monkeypatch, errors, given):
    cards(*errors)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv(*given.split("="))
    with pytest.raises(
        PipelineError, match="gave job 7 a GPU .*(no kernel image|no NVIDIA driver).*device=cpu"
    ):
        choose_device()
    assert check_device().state == "broken"
    assert choose_device("cpu").type == "cpu"


def test_a_job_without_a_gpu_runs_on_the_cpu(cards, monkeypatch):
    cards()
    for name, value in {"SLURM_JOB_ID": "7", "SLURM_GPUS_ON_NODE": "0", "CUDA_VISIBLE_DEVICES": "0"}.items():
        monkeypatch.setenv(name, value)
    assert choose_device().type == "cpu"


def test_the_rng_state_is_that_of_the_device_that_trains(monkeypatch):
    cards = {0: torch.tensor(10), 1: torch.tensor(11), 2: torch.tensor(12)}
    current = torch.device("cuda:0")
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda device=current: cards[device.index])
    monkeypatch.setattr(
        torch.cuda, "set_rng_state", lambda state, device=current: cards.update({device.index: state})
    )
    restore_rng_states(rng_states(torch.device("cuda:1")), torch.device("cuda:2"))
    assert cards == {0: 10, 1: 11, 2: 11}


def fail(error):
    raise error


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        RuntimeError("MPS backend out of memory (MPS allocated: 8.9 GiB, max allowed: 9.07 GiB)."),
        RuntimeError("Invalid buffer size: 12.00 GiB"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_a_full_device_halves_a_batch_and_refuses_a_network(error):
    batch = AdaptiveBatch(8, "videos")
    assert batch.run(lambda size: fail(error) if size > 2 else size) == 2
    with pytest.raises(PipelineError, match="too little memory for even one of the videos"):
        batch.run(lambda size: fail(error))

    network = torch.nn.Linear(1, 1)
    network.to = lambda device: fail(error)
    with pytest.raises(PipelineError, match="'mps' has too little free memory for the weights of marn"):
        move_to_device(network, torch.device("mps"), "marn")


def test_only_a_failed_allocation_halves_a_batch():
    batch = AdaptiveBatch(2, "videos")
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        batch.run(lambda size: torch.ones(size, 3) @ torch.ones(size, 3))
    assert batch.size == 2
    assert len(batch.run(lambda size: torch.empty(2**60 if size > 1 else 1))) == 1
