"""Where the networks run, and how much they are given at a time."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import torch

from pipeline.errors import PipelineError

T = TypeVar("T")

log = logging.getLogger("reelcap")


@cache
def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        if torch.cuda.is_available():
            return torch.device("cuda")
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise PipelineError(f"The device '{name}' cannot be used: {cause}. Set device=auto.") from error
    return device


@dataclass
class Batching:
    """A batch's size, which is halved for good whenever the device runs out of memory."""

    size: int
    of_what: str

    def run(self, attempt: Callable[[int], T]) -> T:
        while True:
            try:
                return attempt(self.size)
            except torch.OutOfMemoryError:
                pass  # its traceback holds the tensors, so they are free only outside this clause
            if self.size == 1:
                raise PipelineError(
                    f"The device has too little memory for even one of the {self.of_what}. Free it of other "
                    "programs, or choose a smaller network or fewer frames."
                )
            self.size = (self.size + 1) // 2
            torch.cuda.empty_cache()
            log.warning(
                "The device ran out of memory, and now takes %d %s at a time.", self.size, self.of_what
            )
