"""This machine's CPU, and what int8 gains on it. The timing only informs: no result depends on it."""

import platform
import re
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import repeat

from pipeline.runtime.onnx import open_session
from pipeline.runtime.processes import cores

TOKENS, WIDTH, HIDDEN = 196, 768, 3072  # These are the sizes of SigLIP's largest layers.
REPEATS = 20


def cpu_name() -> str:
    """Return the CPU's name, with the instructions that decide what int8 gains."""
    if not (file := Path("/proc/cpuinfo")).exists():
        return f"{platform.processor()}, {cores()} cores"
    text = file.read_text()
    name = next(iter(re.findall(r"model name\s*: (.*)", text)), platform.machine())
    instructions = set(re.findall(r"\b(?:avx2|avx512f|avx512_vnni|avx_vnni|amx_int8|asimddp|i8mm)\b", text))
    return f"{name} ({', '.join(sorted(instructions))}), {cores()} cores"


def layer_seconds() -> dict[str, float]:
    """Time one linear layer in each precision, on one core and exported as a backbone's layers are."""
    import torch

    from models.backbones.int8 import Int8Linear
    from pipeline.features.onnx_export import export

    linear, tokens = torch.nn.Linear(WIDTH, HIDDEN).requires_grad_(False), torch.randn(1, TOKENS, WIDTH)
    seconds = {}
    with TemporaryDirectory() as folder:
        for precision, layer in (("float32", linear), ("int8", Int8Linear(linear))):
            export(layer.eval(), tokens, "tokens", ["output"]).save(file := Path(folder, f"{precision}.onnx"))
            run = partial(open_session(file).run, None, {"tokens": tokens.numpy()})
            seconds[precision] = min(repeat(run, repeat=REPEATS, number=1))
    return seconds
