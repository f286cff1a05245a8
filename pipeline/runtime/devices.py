"""Device selection, and batch sizes that adapt to the device's memory."""

import logging
import os
import socket
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import torch
from torch import nn
from torch.nn import functional

from pipeline.runtime.errors import PipelineError

T = TypeVar("T")
Network = TypeVar("Network", bound=nn.Module)

ADVICE = "Install a build of torch that suits the card and its driver"
# Only CUDA's allocator raises torch.OutOfMemoryError. These are in the plain RuntimeErrors of the others:
# MPS and the CUDA driver, a single MPS buffer, cuBLAS and cuDNN, and the CPU's allocator.
OUT_OF_MEMORY_MESSAGES = ("out of memory", "Invalid buffer size", "ALLOC_FAILED", "DefaultCPUAllocator")
# On a CPU, a narrower network loses as much on casts and on compiling kernels as it gains from bfloat16.
MIN_BFLOAT16_WIDTH = 512

log = logging.getLogger("reelcap")


def fault_of(device: str) -> str:
    """Return why this device cannot run a kernel, or "" if it can.

    `torch.cuda.is_available()` is not enough, since it is true for a card that this torch has no kernels for.
    """
    try:
        ones = torch.ones(1, 1, 2, 2, device=device)
        functional.conv2d(ones, ones).item()  # CUDA may report an error only when the result is read.
    except Exception as error:  # Each backend has its own exception types.
        return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    return ""


def has_slurm_gpu() -> bool:
    """Return whether this Slurm job has a GPU. CUDA_VISIBLE_DEVICES may be inherited, so it is ignored."""
    counts = (os.environ.get(name, "") for name in ("SLURM_GPUS_ON_NODE", "SLURM_SHARDS_ON_NODE"))
    ids = (os.environ.get(name) for name in ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS"))
    return any(ids) or any(count not in ("", "0") for count in counts)


def find_device() -> tuple[torch.device, str]:
    """Return the device for device=auto and, if that is the CPU although there is a GPU, the reason."""
    # With a driver that is too old, CUDA is not available, but its cards are still counted.
    count, is_expected = torch.cuda.device_count(), has_slurm_gpu()
    if count or is_expected or torch.cuda.is_available():
        names = ["cuda", *(f"cuda:{number}" for number in range(1, count))]
    else:
        names = ["mps"] if torch.backends.mps.is_available() else []
    first_fault = ""
    for name in names:
        if not (fault := fault_of(name)):
            return torch.device(name), ""
        first_fault = first_fault or fault
    if is_expected:
        raise PipelineError(
            f"Slurm gave job {os.environ.get('SLURM_JOB_ID', '')} a GPU on {socket.gethostname()}, which "
            f"torch {torch.__version__} cannot use: {first_fault}. {ADVICE}, ask for another kind of node, "
            "or set device=cpu."
        )
    return torch.device("cpu"), first_fault


@cache
def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        device, fault = find_device()
        if fault:
            log.warning(
                "The work runs on the CPU, since torch %s cannot use the GPU: %s. %s, or set device=cpu.",
                *(torch.__version__, fault, ADVICE),
            )
        return device
    if fault := fault_of(name):
        raise PipelineError(f"The device '{name}' cannot be used: {fault}. Set device=auto or device=cpu.")
    return torch.device(name)


def autocast_dtype(device: torch.device, width: int) -> torch.dtype | None:
    """Return the type in which a network of this width trains in mixed precision, or None for float32."""
    if device.type == "cpu":
        has_bfloat16 = torch.cpu.get_capabilities().get("avx512_bf16")
        return torch.bfloat16 if has_bfloat16 and width >= MIN_BFLOAT16_WIDTH else None
    if device.type != "cuda":
        return None
    with torch.cuda.device(device):  # is_bf16_supported describes the current device.
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


def rng_states(device: torch.device) -> dict[str, torch.Tensor]:
    """Return the host's and this device's RNG states, by type, since training may resume on another card."""
    states = {"cpu": torch.get_rng_state()}
    if device.type != "cpu":
        states[device.type] = torch.get_device_module(device).get_rng_state(device)
    return states


def restore_rng_states(states: dict[str, torch.Tensor], device: torch.device) -> None:
    if "cpu" in states:
        torch.set_rng_state(states["cpu"])
    if device.type != "cpu" and device.type in states:
        torch.get_device_module(device).set_rng_state(states[device.type], device)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether torch raised this error because a device has too little memory."""
    return isinstance(error, torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(message in str(error) for message in OUT_OF_MEMORY_MESSAGES)
    )


def move_to_device(network: Network, device: torch.device, name: str) -> Network:
    """Move a network to a device. If it does not fit, raise an error that calls it `name`."""
    try:
        return network.to(device)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise PipelineError(
            f"The device '{device}' has too little free memory for the weights of {name}. Close other "
            "programs that use it, choose a smaller network, or set device=cpu."
        ) from error


@dataclass
class AdaptiveBatch:
    """A batch size that is halved permanently whenever the device runs out of memory."""

    size: int
    unit: str

    def run(self, attempt: Callable[[int], T]) -> T:
        while True:
            try:
                return attempt(self.size)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            # The error's traceback holds the tensors, so they are freed only after the except clause.
            if self.size == 1:
                raise PipelineError(
                    f"The device has too little memory for even one of the {self.unit}. Close other "
                    "programs that use it, or choose a smaller network or fewer frames."
                )
            self.size = (self.size + 1) // 2
            torch.cuda.empty_cache()  # MPS empties its cache by itself before it fails.
            log.warning("The device ran out of memory, and now takes %d %s at a time.", self.size, self.unit)
