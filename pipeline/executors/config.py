"""Opens the executor that a command asks for. Dask is imported only where it is used."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from models.errors import suggest
from pipeline.executors.base import Executor
from pipeline.executors.gpus import locked_gpus, usable_gpus
from pipeline.executors.local import InProcess
from pipeline.runtime.errors import PipelineError
from pipeline.runtime.processes import cores
from pipeline.settings.cluster import GPU_KINDS, Cluster
from pipeline.settings.general import General

EXECUTORS = ("local", "dask", "slurm")
JOBS = "jobs"  # This subdirectory of the work folder holds the workers' logs.


@dataclass(frozen=True)
class ExecutorConfig:
    executor: str
    general: General
    cluster: Cluster
    work_dir: Path

    def check(self) -> None:
        if self.executor not in EXECUTORS:
            raise PipelineError(
                f"There is no executor '{self.executor}'. {suggest(self.executor, EXECUTORS)}"
            )
        if self.executor == "slurm" and not shutil.which("sbatch"):
            raise PipelineError(
                "--executor slurm needs Slurm's sbatch, which is not on PATH. Run it on a login node."
            )

    @contextmanager
    def open(self, kind: str, many: bool = False) -> Iterator[Executor]:
        """Yield an executor for one call of this kind, or for `many`."""
        if self.executor == "slurm":
            from pipeline.executors.slurm import SlurmWorkers

            with SlurmWorkers(self.work_dir / JOBS, self.cluster) as jobs:
                yield jobs
        elif self.executor == "dask" and self.cluster.dask.scheduler:
            from pipeline.executors.dask_executor import connect

            with connect(self.cluster.dask.scheduler) as executor:
                yield executor
        else:
            with self.open_local(kind, many) as executor:
                yield executor

    @contextmanager
    def open_local(self, kind: str, many: bool) -> Iterator[Executor]:
        device, is_dask = self.general.device, self.executor == "dask"
        works_here = not (is_dask or (many and self.general.processes > 1))
        gpus = list(usable_gpus(device, works_here).values()) if kind in GPU_KINDS else []
        cpu_workers = min(cores(), max(2, cores() // 4)) if is_dask else 1
        count = (self.general.processes or len(gpus) or cpu_workers) if many else 1
        if count == 1 and not is_dask:
            yield InProcess(device)
            return
        from pipeline.executors.processes import LocalWorkers

        # A worker sees only its own GPU, unless the setting names one, which it then has to find.
        with locked_gpus(gpus, count) as taken:
            count = len(taken) if taken and not self.general.processes else count
            visible = [] if ":" in device else taken
            with LocalWorkers(self.work_dir / JOBS, count, visible, self.cluster.dask.dashboard) as workers:
                yield workers
