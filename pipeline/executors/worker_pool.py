"""A private Dask scheduler, with workers that are started and stopped as the queues grow and shrink."""

import errno
import logging
import shutil
import socket
import time
import uuid
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dask.config
from distributed import Client, Scheduler, Security, SpecCluster

from pipeline.executors.base import MAX_LOSSES, Lost
from pipeline.executors.dask_executor import POLL_SECONDS, REMINDER_SECONDS, DaskExecutor
from pipeline.executors.worker import DASK_CONFIG, NO_HTTP_ROUTES, security_from
from pipeline.runtime.errors import PipelineError
from pipeline.storage.ownership import mark

IDLE_SECONDS = 60  # A worker is stopped after being idle for this long.

log = logging.getLogger("reelcap")


@dataclass
class WorkerHandle:
    """A worker that was requested, and may not have connected yet."""

    name: str
    kind: str
    log: Path
    has_connected: bool = False
    busy_at: float = field(default_factory=time.monotonic)

    def last_log_line(self) -> str:
        text = self.log.read_text(encoding="utf-8", errors="replace") if self.log.exists() else ""
        return text.strip().rpartition("\n")[2][-300:]


def is_taken(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # The scheduler sets this option too.
        try:
            probe.bind(("", port))
        except OSError as error:
            return error.errno == errno.EADDRINUSE
    return False


def start_scheduler(options: dict[str, Any], ports: Sequence[int]) -> SpecCluster:
    """Start a scheduler on the first free port, waiting if concurrent stages have taken them all."""
    next_reminder = 0.0
    while True:
        for port in (port for port in ports if not is_taken(port)):
            scheduler = {"cls": Scheduler, "options": {**options, "port": port}}
            try:
                return SpecCluster(scheduler=scheduler, security=options["security"], silence_logs="CRITICAL")
            except (RuntimeError, OSError, ValueError) as error:
                if not is_taken(port):  # If it is taken now, another stage got it first.
                    raise PipelineError(
                        f"The Dask scheduler did not start ({error}). Check the settings."
                    ) from error
        if time.monotonic() >= next_reminder:
            next_reminder = time.monotonic() + REMINDER_SECONDS
            log.info("Waiting for a port, since all of slurm.scheduler_ports are in use. Widen the range.")
        time.sleep(POLL_SECONDS)


class WorkerPool(DaskExecutor):
    """An executor that starts its own workers. TLS with a per-run key keeps other users' code out."""

    def __init__(
        self, jobs: Path, listen_on: dict[str, str], dashboard: str, ports: Sequence[int] = (0,)
    ) -> None:
        """Listen on the "host" or "interface" in `listen_on`. `jobs` is a folder that the workers can see."""
        self.token = uuid.uuid4().hex[:8]
        self.folder = jobs / self.token
        self.key_file = self.folder / "key.pem"
        self.handles: dict[str, WorkerHandle] = {}
        self.started_count = 0
        self.failed_starts = 0
        with ExitStack() as stack:
            self.folder.mkdir(parents=True, mode=0o700)
            mark(self.folder)
            stack.callback(self.key_file.unlink, missing_ok=True)
            credentials = Security.temporary()
            self.key_file.touch(mode=0o600)
            self.key_file.write_text(
                credentials.tls_client_key + credentials.tls_client_cert, encoding="ascii"
            )
            security = security_from(self.key_file)
            stack.enter_context(dask.config.set(DASK_CONFIG if dashboard else DASK_CONFIG | NO_HTTP_ROUTES))
            pages = {"dashboard": bool(dashboard), "dashboard_address": dashboard or "127.0.0.1:0"}
            options = {"protocol": "tls://", "security": security, **listen_on, **pages}
            cluster = stack.enter_context(start_scheduler(options, ports))
            self.address = cluster.scheduler_address
            super().__init__(stack.enter_context(Client(cluster, set_as_default=False)))
            self.resources = stack.pop_all()
        if dashboard:
            log.info("Dask's dashboard is at %s", cluster.dashboard_link)

    def start_worker(self, handle: WorkerHandle) -> None:
        raise NotImplementedError

    def stop_workers(self, handles: Collection[WorkerHandle]) -> None:
        raise NotImplementedError

    def check_exit(self, handle: WorkerHandle, is_gone: bool = False) -> Lost | None:
        """Return how the worker exited, or None if it has not. `is_gone` means its connection closed."""
        raise NotImplementedError

    def accepts(self, worker: str, kind: str) -> bool:
        return worker in self.handles and self.handles[worker].kind == kind

    def explain_loss(self, worker: str) -> Lost:
        handle = self.handles.pop(worker)
        lost = self.check_exit(handle, is_gone=True) or Lost("it lost its connection")
        self.stop_workers([handle])
        return Lost(f"{lost.cause} (see {handle.log})", lost.is_external)

    def rescale(self, connected: Collection[str]) -> None:
        now, busy = time.monotonic(), {pending.worker for pending in self.pending_calls.values()}
        working = {handle.kind for handle in self.handles.values() if handle.name in connected}
        # On a full cluster, an idle worker may hold the resources that workers of another kind wait for.
        is_starved = any(queue and kind not in working for kind, queue in self.queues.items())
        for handle in list(self.handles.values()):
            if handle.name in connected and not handle.has_connected:
                handle.has_connected, handle.busy_at, self.failed_starts = True, now, 0
            if handle.name in busy:
                handle.busy_at = now
            elif not handle.has_connected:
                self.check_start(handle)
            elif handle.name not in connected or now - handle.busy_at > (2 if is_starved else IDLE_SECONDS):
                self.stop_workers([self.handles.pop(handle.name)])

        needed = Counter(pending.call.kind for pending in self.pending_calls.values())
        for kind, queue in self.queues.items():
            present = sum(handle.kind == kind for handle in self.handles.values())
            for _ in range(min(self.width(kind), needed[kind] + len(queue)) - present):
                self.started_count += 1
                name = f"{kind}-{self.started_count}"
                self.handles[name] = handle = WorkerHandle(name, kind, self.folder / f"{name}.log")
                self.start_worker(handle)

    def check_start(self, handle: WorkerHandle) -> None:
        if not (lost := self.check_exit(handle)):
            return
        self.stop_workers([self.handles.pop(handle.name)])
        self.failed_starts += 1
        if self.failed_starts >= MAX_LOSSES * (self.width(handle.kind) if lost.is_external else 1):
            tail = f' The log ends with: "{line}".' if (line := handle.last_log_line()) else ""
            raise PipelineError(
                f"The {handle.kind} workers end before they connect: {lost.cause}.{tail} See {handle.log}."
            )

    def close(self, failed: bool) -> None:
        with self.resources:
            self.stop_workers(list(self.handles.values()))
        if not failed:  # After a failure, the workers' logs are kept.
            shutil.rmtree(self.folder, ignore_errors=True)
