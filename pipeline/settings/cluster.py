"""The settings of --executor dask and slurm. None of them changes the results."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

from models.captioners.spec import setting
from models.errors import suggest
from pipeline.runtime.errors import PipelineError
from pipeline.settings.values import parse_value

KINDS = ("decode", "extract", "train", "score")  # kinds of work, each with its own Slurm jobs
GPU_KINDS = ("extract", "train")
SECTIONS = ("dask", "slurm")

FORMS = {
    "memory": (r"[1-9]\d*(\.\d+)? ?[MGT](i?B)?", "Write it as in 16GB."),
    "time": (r"(\d+-)?\d+(:\d+){0,2}", "Write it as Slurm does: minutes, 4:00:00 or 1-12."),
    "gpus": (
        r"0?|([\w.-]+:)?1",
        "A job has one worker on one GPU: write 0, 1 or a100:1, and raise its jobs.",
    ),
    **dict.fromkeys(("partition", "account", "qos"), (r"[\w.,+@/-]*", "Write its name as sbatch takes it.")),
}


@dataclass(frozen=True, kw_only=True)
class Dask:
    scheduler: str = setting("", "Address of a running Dask scheduler; if empty, one is started locally")
    dashboard: str = setting("", "Address for Dask's dashboard, such as 127.0.0.1:8787; it needs Bokeh")


@dataclass(frozen=True, kw_only=True)
class SlurmJob:
    account: str = setting("", "Slurm account to charge")
    qos: str = setting("", "Slurm quality of service (QOS)")
    partition: str = setting("", "Slurm partition; if empty, the cluster's default")
    jobs: int = setting(8, "Maximum jobs at once; with decode.jobs = 0, extraction jobs also decode")
    cpus: int = setting(2, "CPU cores per job", least=1)
    gpus: str = setting("0", "GPUs per job: 0, 1 or a100:1; without a kind, only for extract and train")
    memory: str = setting("8GB", "Memory per job")
    time: str = setting("4:00:00", "Wall time per job; unfinished work continues in another job")
    prologue: str = setting("", "Shell commands that a job starts with, such as module load cuda")
    directives: str = setting("", "Extra options for sbatch, such as --constraint=avx512")

    @property
    def minutes(self) -> float:
        """The wall time in minutes, parsed from any of Slurm's formats."""
        days, _, rest = self.time.rpartition("-")
        parts = [int(part) for part in rest.split(":")]
        units = (60, 1, 1 / 60) if days or len(parts) == 3 else (1, 1 / 60)
        return 1440 * int(days or 0) + sum(part * unit for part, unit in zip(parts, units, strict=False))


@dataclass(frozen=True, kw_only=True)
class Cluster:
    dask: Dask
    jobs: dict[str, SlurmJob]  # The keys are those of KINDS.
    interface: str = setting("", "Network interface between nodes, such as ib0; if empty, the hostname's")
    scheduler_ports: str = setting(
        "", "Scheduler ports, one per concurrent stage, such as 8786-8795; if empty, any"
    )
    worker_ports: str = setting("", "Worker ports, one per job on a node, such as 9000-9063; if empty, any")


def _fields(group: type) -> dict[str, Any]:
    return {field.name: field for field in fields(group) if field.metadata}


def cluster_values(cluster: Cluster) -> dict[str, Any]:
    """Return every setting by its full name, such as slurm.train.memory."""
    groups = {"dask": cluster.dask, "slurm": cluster} | {f"slurm.{k}": job for k, job in cluster.jobs.items()}
    return {
        f"{key}.{name}": getattr(group, name)
        for key, group in groups.items()
        for name in _fields(type(group))
    }


def cluster_targets(key: str) -> list[str]:
    """Return the full names of the settings that a key sets."""
    section, _, name = key.partition(".")
    if section == "slurm" and name in _fields(SlurmJob):
        return [f"slurm.{kind}.{name}" for kind in (GPU_KINDS if name == "gpus" else KINDS)]
    return [key]


def port_range(text: str) -> range:
    """Parse 8786 or 8786-8795. Empty text gives port 0, meaning any; invalid text gives an empty range."""
    if not text:
        return range(1)
    if not (match := re.fullmatch(r"([0-9]{4,5})(?:-([0-9]{4,5}))?", text)):
        return range(0)
    first, last = int(match[1]), int(match[2] or match[1])
    return range(first, last + 1) if first >= 1024 and last <= 65535 else range(0)


def resolve_cluster(assignments: Iterable[tuple[str, object, str]]) -> Cluster:
    """Build the settings from (name, value, origin), with names like slurm.train.memory. Later ones win."""
    groups = {"dask": Dask, "slurm": Cluster} | {f"slurm.{kind}": SlurmJob for kind in KINDS}
    known = {
        f"{key}.{name}": field for key, group in groups.items() for name, field in _fields(group).items()
    }
    known |= {f"slurm.{name}": field for name, field in _fields(SlurmJob).items()}
    values: dict[str, dict[str, Any]] = {key: {} for key in groups}

    for key, value, origin in assignments:
        if key not in known:
            raise PipelineError(f"{origin}: there is no setting '{key}'. {suggest(key, known)}")
        field = known[key]
        parsed = parse_value(field, value, f"{origin}: {key}")
        form, advice = FORMS.get(field.name, ("(?s).*", ""))
        if not re.fullmatch(form, str(parsed), re.IGNORECASE):
            raise PipelineError(f"{origin}: {key} cannot be '{value}'. {advice}")
        if field.name.endswith("_ports") and not port_range(parsed):
            raise PipelineError(
                f"{origin}: {key} cannot be '{value}'. Write a port from 1024 to 65535, or a range such as "
                "8786-8795."
            )
        for target in cluster_targets(key):
            values[target.rpartition(".")[0]][field.name] = parsed
    jobs = {kind: SlurmJob(**values[f"slurm.{kind}"]) for kind in KINDS}
    return Cluster(dask=Dask(**values["dask"]), jobs=jobs, **values["slurm"])


def parse_part(text: str) -> tuple[int, int]:
    """Parse --part into the part's zero-based index and the number of parts."""
    if text == "array":
        try:
            index, first, last = (
                int(os.environ[f"SLURM_ARRAY_TASK_{name}"]) for name in ("ID", "MIN", "MAX")
            )
        except KeyError:
            raise PipelineError(
                "--part array is for a job of `sbatch --array`. Elsewhere write 3/16."
            ) from None
        step = int(os.environ.get("SLURM_ARRAY_TASK_STEP", 1)) or 1
        return (index - first) // step, (last - first) // step + 1
    if (match := re.fullmatch(r"(\d+)/(\d+)", text)) and 1 <= int(match[1]) <= int(match[2]):
        return int(match[1]) - 1, int(match[2])
    raise PipelineError(f"--part cannot be '{text}'. Write one of 1/16 to 16/16, or `array`.")
