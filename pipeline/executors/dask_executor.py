"""An executor that runs calls on the workers of a Dask scheduler."""

import logging
import random
import threading
import time
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from distributed import Client, Future, KilledWorker

from pipeline.executors.base import Call, Executor, Lost
from pipeline.executors.remote import pack, run_call
from pipeline.executors.worker_cache import clear_worker_cache
from pipeline.runtime.errors import PipelineError

POLL_SECONDS = 1.0
REMINDER_SECONDS = 600

log = logging.getLogger("reelcap")


@dataclass(frozen=True)
class PendingCall:
    call: Call
    future: Future
    worker: str  # This is the worker's name, not its address.


class DaskExecutor(Executor):
    """Assigns each call to one idle worker, by address.

    Dask's own scheduling would run several calls on one GPU, and would retry a call that kills workers
    without reporting which worker died.
    """

    def __init__(self, client: Client) -> None:
        super().__init__()
        self.client = client
        self.pending_calls: dict[str, PendingCall] = {}  # The keys are the workers' addresses.
        self.call_finished = threading.Event()
        self.next_reminder = time.monotonic() + 5
        self.demand: Future | None = None

    def width(self, kind: str) -> int:
        return max(1, len(self.workers()))

    def workers(self) -> dict[str, str]:
        """Return the connected workers' names, by address."""
        try:
            workers = self.client.sync(self.client.scheduler.identity, n_workers=-1)["workers"]
        except (OSError, AttributeError) as error:
            raise PipelineError("The Dask scheduler went away. Start it, and run this again.") from error
        return {address: str(worker["name"]) for address, worker in workers.items()}

    def accepts(self, worker: str, kind: str) -> bool:
        return True

    def explain_loss(self, worker: str) -> Lost:
        return Lost(f"the Dask worker {worker} went away")

    def rescale(self, connected: Collection[str]) -> None:
        """Start and stops workers to match the queued calls."""
        if connected:
            return
        # A dummy task makes an adaptive cluster start a worker.
        self.demand = self.demand or self.client.submit(int, pure=False)
        if time.monotonic() > self.next_reminder:
            self.next_reminder += REMINDER_SECONDS
            log.info("Waiting for a worker to join the Dask scheduler at %s.", self.client.scheduler.address)

    def results(self) -> Iterator[tuple[Call, Any]]:
        while self.pending_calls or any(self.queues.values()):
            workers = self.workers()
            self.dispatch(workers)
            if skipped := self.pop_skippable(workers):
                yield skipped, None
                continue
            self.rescale(workers.values())
            self.call_finished.wait(POLL_SECONDS if self.pending_calls else POLL_SECONDS / 10)
            self.call_finished.clear()
            for address, pending in list(self.pending_calls.items()):
                if pending.future.done() or address not in workers:
                    del self.pending_calls[address]
                    yield pending.call, self.result_of(pending)

    def dispatch(self, workers: Mapping[str, str]) -> None:
        if not any(self.queues.values()):
            return
        # Other runs may be using the same scheduler.
        busy = {address for address, tasks in self.client.processing().items() if tasks}
        idle = [address for address in workers if address not in busy and address not in self.pending_calls]
        for address in random.sample(idle, len(idle)):
            name = workers[address]
            if queue := next((q for kind, q in self.queues.items() if q and self.accepts(name, kind)), None):
                call = queue.popleft()
                key = f"reelcap-{call.kind}-{uuid.uuid4().hex}"
                future = self.client.submit(run_call, pack(call), key=key, workers=[address])
                future.add_done_callback(lambda _: self.call_finished.set())
                self.pending_calls[address] = PendingCall(call, future, name)

    def pop_skippable(self, workers: Mapping[str, str]) -> Call | None:
        """Pop an optional call that has no worker at all, if a worker of another kind is idle."""
        idle = (name for address, name in workers.items() if address not in self.pending_calls)
        if any(self.accepts(name, kind) for name in idle for kind in self.queues):
            for kind, queue in self.queues.items():
                has_worker = any(self.accepts(name, kind) for name in workers.values())
                if queue and queue[0].is_optional and not has_worker:
                    return queue.popleft()
        return None

    def result_of(self, pending: PendingCall) -> Any:
        # A result is stored on its worker, which may be lost even after it has finished.
        while pending.future.done() and pending.worker in self.workers().values():
            try:
                result, log_lines = pending.future.result(timeout=10)
            except KilledWorker:
                break
            except TimeoutError:
                if pending.future.status == "error":  # The call itself timed out, e.g. on a network disk.
                    raise
                continue
            for level, line in log_lines:
                log.log(level, "%s", line)
            return result
        pending.future.cancel()
        return self.explain_loss(pending.worker)

    def close(self, failed: bool) -> None:
        with suppress(OSError, AttributeError):  # The run may be ending because the scheduler is gone.
            self.client.run(clear_worker_cache, on_error="ignore")
        self.client.close()


def connect(address: str) -> DaskExecutor:
    """Connect to the user's scheduler. Dask's own configuration has the certificates for tls://."""
    try:
        return DaskExecutor(Client(address, set_as_default=False))
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise PipelineError(
            f"The Dask scheduler at {address} cannot be reached ({error}). Check dask.scheduler, or leave "
            "it empty to have workers started on this machine."
        ) from error
