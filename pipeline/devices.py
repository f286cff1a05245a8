"""Where the networks run."""

from functools import cache

import torch

from pipeline.errors import PipelineError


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
