"""Workers as Slurm jobs, which dask-jobqueue writes and submits."""

import asyncio
import logging
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from dask_jobqueue.slurm import SLURMJob

from pipeline.executors.base import Lost
from pipeline.executors.dask_executor import REMINDER_SECONDS
from pipeline.executors.slurm_queries import awaits_nodes, driver_host, query, unfiltered_environment
from pipeline.executors.worker_pool import WorkerHandle, WorkerPool
from pipeline.runtime.errors import PipelineError
from pipeline.runtime.processes import child_environment
from pipeline.settings.cluster import KINDS, Cluster, SlurmJob, port_range

ACTIVE_STATES = ("PENDING", "CONFIGURING", "RUNNING", "SUSPENDED", "COMPLETING")
EXTERNAL_STATES = ("TIMEOUT", "CANCELLED", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL", "DEADLINE")
# A job that is pending for one of these reasons will never start.
PERMANENT_REASONS = re.compile(
    r"Partition(Time|Node)Limit|PartitionConfig|Invalid|BadConstraints|NotAllowed|NeverSatisfied|PerJob|"
    r"MaxMemPerLimit|QOSMin|launch failed"
)
# Until its first scheduling pass, Slurm gives PartitionConfig in place of PartitionNodeLimit.
FIRST_PASS_SECONDS = 600
QUIET_SECONDS = 15  # After a job has been pending for this long, the log gives the reason.

# This script cancels the jobs when its stdin closes, which happens however the driver exits, even by SIGKILL.
WATCHDOG = 'read _; rm -f "$1"; shift; for name; do scancel --name "$name"; done'

log = logging.getLogger("reelcap")


def worker_job(
    job: SlurmJob, name: str, address: str, key_file: Path, handle: WorkerHandle, interface: str, ports: str
) -> SLURMJob:
    """Return the job for one worker on one GPU. dask-jobqueue quotes nothing, so that is done here."""
    directives = ["--output=/dev/null", "--nodes=1", "--no-requeue"]
    directives += [f"--qos={job.qos}"] if job.qos else []
    directives += [f"--gres=gpu:{job.gpus}"] if job.gpus not in ("", "0") else []
    variables = child_environment() | {"OMP_NUM_THREADS": str(job.cpus)}
    arguments = ["--key-file", shlex.quote(str(key_file)), "--cores", str(job.cpus)]
    arguments += ["--ports", ports] if ports else []
    return SLURMJob(
        shlex.quote(address),
        handle.name,
        job_name=name,
        queue=job.partition or None,
        account=job.account or None,
        walltime=job.time,
        cores=1,
        processes=1,
        job_cpu=job.cpus,
        memory=job.memory,
        job_extra_directives=[*directives, *filter(None, map(str.strip, job.directives.splitlines()))],
        job_script_prologue=[
            f"exec >>{shlex.quote(str(handle.log))} 2>&1",
            job.prologue,
            *(f"export {variable}={shlex.quote(value)}" for variable, value in variables.items()),
        ],
        python=f"exec {shlex.quote(sys.executable)}",
        worker_command="pipeline.executors.worker",
        worker_extra_args=arguments,
        interface=shlex.quote(interface) if interface else None,
        shebang="#!/bin/bash -l" if job.prologue else "#!/bin/bash",  # `module` needs a login shell.
    )


class SlurmWorkers(WorkerPool):
    def __init__(self, jobs: Path, settings: Cluster) -> None:
        listen_on = {"interface": settings.interface} if settings.interface else {"host": driver_host()}
        super().__init__(jobs, listen_on, settings.dask.dashboard, port_range(settings.scheduler_ports))
        self.settings = settings
        self.max_jobs = {kind: job.jobs for kind, job in settings.jobs.items()}
        self.job_ids: dict[str, str] = {}  # The keys are the workers' names.
        self.states: dict[str, tuple[str, str]] = {}  # This maps a job id to Slurm's state and reason.
        self.submitted_at = self.next_poll = time.monotonic()
        self.reminded: dict[tuple[str, str], float] = {}
        # These jobs were waiting for nodes that are down. Slurm may keep the reason after the nodes are back.
        self.awaiting_nodes: set[str] = set()
        watchdog = subprocess.Popen(
            ["sh", "-c", WATCHDOG, "reelcap-watchdog", self.key_file, *map(self.job_name, KINDS)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            env=unfiltered_environment(),
        )
        self.resources.callback(watchdog.communicate)

    def job_name(self, kind: str) -> str:
        return f"reelcap-{kind}-{self.token}"

    def width(self, kind: str) -> int:
        return max(1, self.max_jobs[kind])

    @property
    def has_decode_workers(self) -> bool:
        return self.max_jobs["decode"] > 0

    def start_worker(self, handle: WorkerHandle) -> None:
        kind, settings = handle.kind, self.settings
        name = self.job_name(kind)
        network = (settings.interface, settings.worker_ports)
        job = worker_job(settings.jobs[kind], name, self.address, self.key_file, handle, *network)
        try:
            asyncio.run(job.start())
        except RuntimeError as error:
            del self.handles[handle.name]
            stderr = " ".join(str(error).rpartition("stderr:")[2].replace("sbatch: error:", "").split())
            self.max_jobs[kind] = sum(other.kind == kind for other in self.handles.values())
            if not self.max_jobs[kind]:
                raise PipelineError(
                    f"Slurm refuses the {kind} job: {stderr}. Check the slurm.{kind}.* settings."
                ) from error
            log.warning("Slurm takes no more %s jobs, so the run continues with fewer: %s", kind, stderr)
            return
        self.job_ids[handle.name], self.states[job.job_id] = job.job_id, ("PENDING", "None")
        self.submitted_at = time.monotonic()
        self.next_poll = min(self.next_poll, self.submitted_at + 1)

    def stop_workers(self, handles: Collection[WorkerHandle]) -> None:
        if jobs := [self.job_ids.pop(handle.name) for handle in handles if handle.name in self.job_ids]:
            subprocess.run(["scancel", *jobs], capture_output=True, check=False, env=unfiltered_environment())

    def poll(self) -> None:
        """Update the job states. Polling slows down after a submission, since the controller is shared."""
        names = ",".join(map(self.job_name, KINDS))
        with suppress(subprocess.SubprocessError):  # If the controller is busy, keep the previous states.
            rows = query("squeue", "%i|%T|%r", "--states=all", f"--name={names}")
            self.states = {job: (state, reason) for job, state, reason in rows}
        now = time.monotonic()
        self.next_poll = now + min(30, 1 + (now - self.submitted_at) / 10)

    def check_exit(self, handle: WorkerHandle, is_gone: bool = False) -> Lost | None:
        job = self.job_ids[handle.name]
        if is_gone or time.monotonic() > self.next_poll:
            self.poll()
        for _ in range(5 if is_gone else 0):  # Slurm takes a moment to report how a job ended.
            if self.states.get(job, ("",))[0] in ACTIVE_STATES:
                time.sleep(1)
                self.poll()
        state, reason = self.states.get(job, ("no longer listed", "None"))
        if state == "PENDING":
            self.report_pending(handle, job, reason)
        if state in ACTIVE_STATES and reason != "TimeLimit":
            return None
        cause = f"Slurm job {job} is {state}" + ("" if reason == "None" else f", {reason}")
        return Lost(cause, is_external=state in EXTERNAL_STATES or reason == "TimeLimit")

    def can_never_start(self, handle: WorkerHandle, job: str, reason: str) -> bool:
        """Return whether the job can never start. PartitionNodeLimit may only mean that nodes are down."""
        is_new = time.monotonic() < handle.busy_at + FIRST_PASS_SECONDS
        is_about_nodes = reason == "PartitionNodeLimit" or (reason == "PartitionConfig" and is_new)
        if is_about_nodes and (job in self.awaiting_nodes or awaits_nodes(job)):
            self.awaiting_nodes.add(job)
            return False
        return bool(PERMANENT_REASONS.search(reason))

    def report_pending(self, handle: WorkerHandle, job: str, reason: str) -> None:
        if self.can_never_start(handle, job, reason):
            raise PipelineError(
                f"The {handle.kind} job {job} cannot start. Slurm's reason is {reason}. "
                f"Change the slurm.{handle.kind}.* settings to what the partition allows."
            )
        now = time.monotonic()
        if now > max(handle.busy_at + QUIET_SECONDS, self.reminded.get((handle.kind, reason), 0)):
            self.reminded[handle.kind, reason] = now + REMINDER_SECONDS
            log.info("The %s job %s is waiting to start. Slurm's reason is %s.", handle.kind, job, reason)
