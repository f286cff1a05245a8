"""The default executor, which runs calls in this process."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from pipeline.executors.base import Call, Executor
from pipeline.executors.gpus import exclusive_gpu
from pipeline.executors.worker_cache import clear_worker_cache
from pipeline.settings.cluster import GPU_KINDS


class InProcess(Executor):
    is_remote = False

    def __init__(self, device: str = "auto") -> None:
        super().__init__()
        self.device = device

    def width(self, kind: str) -> int:
        return 1

    def results(self) -> Iterator[tuple[Call, Any]]:
        while queue := next(filter(None, self.queues.values()), None):
            call = queue.popleft()
            with ExitStack() as stack:
                if call.kind in GPU_KINDS:
                    stack.enter_context(exclusive_gpu(self.device))
                stack.callback(clear_worker_cache)  # The cache is cleared before the GPU is released.
                result = call.run()
            yield call, result

    def close(self, failed: bool) -> None:
        self.queues.clear()
