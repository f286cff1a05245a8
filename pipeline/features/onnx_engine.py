"""Runs an exported backbone in ONNX Runtime, on a CPU."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch

from pipeline.decoding.views import View
from pipeline.features.engines import Engine, Outputs, Pending, Reader
from pipeline.runtime.processes import cores


@cache
def _threads(count: int, process: int) -> ThreadPoolExecutor:
    """Return the engines' thread pool. It is cached by process, since a fork inherits no threads."""
    return ThreadPoolExecutor(count, "onnx")


class OnnxEngine(Engine):
    """ONNX Runtime, with each core taking one sample at a time.

    No core then waits for another or spins while a decoder could work, a sample stays in its core's
    cache, and the results do not depend on the number of threads.
    """

    def __init__(self, name: str, session: Any) -> None:
        self.name, self.session = name, session
        self.layers = [output.name for output in self.session.get_outputs()]

    def batch_size(self, view: View) -> int:
        return 4 * cores()

    def launch(self, samples: Sequence[np.ndarray], size: int, read: Reader) -> Pending:
        threads = _threads(cores(), os.getpid())
        running = [threads.submit(self.session.run, None, {"pixels": sample[None]}) for sample in samples]

        def collect() -> Outputs:
            results = [sample.result() for sample in running]
            by_layer = zip(self.layers, zip(*results, strict=True), strict=True)
            return read({layer: torch.from_numpy(np.concatenate(values)) for layer, values in by_layer})

        return collect
