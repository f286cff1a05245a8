"""What stages will cost, and the rates that were measured on this machine."""

import math
import platform
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from data.corpus import Item
from models.captioners.spec import Phase, Spec
from pipeline.runtime.errors import PipelineError
from pipeline.storage.files import digest, has_fields, read_json, write_json
from pipeline.storage.user_cache import user_cache
from pipeline.upkeep.status import format_bytes


@dataclass(frozen=True)
class Workload:
    """What a stage has to do, as far as that is known before it runs."""

    kind: str  # equal for work that goes at about the same rate
    units: float | None = 1  # which its time is proportional to; None if it cannot be foreseen
    disk: int | None = 0  # bytes; None for as many as last time
    download: int | None = 0  # bytes; None if its size is not known
    source: str = ""  # of the download


@dataclass(frozen=True)
class Cost:
    seconds: float | None
    disk: int | None
    download: int | None
    source: str

    def __str__(self) -> str:
        parts = []
        if self.download != 0:
            parts.append(f"downloads {format_bytes(self.download) if self.download else self.source}")
        if self.disk and self.disk >= 1e6:
            parts.append(f"{format_bytes(self.disk)} on disk")
        if self.seconds and self.seconds >= 1:
            parts.append(f"about {format_seconds(self.seconds)}")
        return ", ".join(parts)


def format_seconds(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def videos_trained_on(spec: Spec, phase: Phase, items: Sequence[Item]) -> int:
    """How many videos go through the network in all the epochs of a phase."""
    rounds = (math.ceil(len(item.captions) / spec.captions_per_video) for item in items)
    epoch = sum(rounds) if phase.every_caption else len(items)
    return phase.epochs * max(epoch, spec.min_steps * min(spec.batch_size, len(items)))


def rate_file(kind: str) -> Path:
    return user_cache("rates") / f"{digest(platform.node(), kind)}.json"


def read_rate(kind: str) -> dict[str, float]:
    with suppress(OSError, PipelineError):  # a rate that cannot be read is one that was not measured
        saved = read_json(rate_file(kind)) or {}
        if has_fields(saved, units=(int, float), seconds=(int, float), disk=int) and saved["units"] > 0:
            return saved
    return {}


def save_rate(workload: Workload, seconds: float, disk: int) -> None:
    """Keep a measurement, unless it is much smaller than the one that is kept, and so mostly start-up."""
    if workload.units and 2 * workload.units >= read_rate(workload.kind).get("units", 0):
        with suppress(OSError):
            (path := rate_file(workload.kind)).parent.mkdir(parents=True, exist_ok=True)
            write_json(path, {"units": workload.units, "seconds": seconds, "disk": disk})


def estimate(workload: Workload) -> Cost:
    rate, units = read_rate(workload.kind), workload.units
    seconds = units and (rate["seconds"] * units / rate["units"] if rate else None)
    disk = int(rate["disk"]) if workload.disk is None and rate else workload.disk
    return Cost(seconds, disk, workload.download, workload.source)


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(next(own for own in (folder, *folder.parents) if own.exists())).free


def disk_warning(costs: Sequence[Cost], work_dir: Path) -> str:
    needed, free = sum(cost.disk or 0 for cost in costs), free_bytes(work_dir)
    if needed <= free:
        return ""
    return (
        f"This run will not fit: it needs about {format_bytes(needed)} in {work_dir}, and "
        f"{format_bytes(free)} are free. Free some space, give another --work-dir, or take fewer frames."
    )


def format_totals(costs: Sequence[Cost], work_dir: Path) -> str:
    def total(values: Sequence[float | None], text: str, lacking: str) -> str:
        if not (count := values.count(None)):
            return text
        stages = f"{count} stage{'s' * (count > 1)}"
        return f"{text}, without {stages} {lacking}" if any(values) else f"not known for {stages} {lacking}"

    downloads = [*{cost.source: cost.download for cost in costs if cost.download != 0}.values()]
    disks, times = [cost.disk for cost in costs], [cost.seconds for cost in costs]
    download, disk, seconds = (sum(filter(None, own)) for own in (downloads, disks, times))
    fetched = format_bytes(download) if download else "none"
    unmeasured = "that this machine has not run yet"
    return (
        f"Downloads: {total(downloads, fetched, 'with other weights')}\n"
        f"Disk space: {total(disks, f'about {format_bytes(disk)}', unmeasured)}; "
        f"{format_bytes(free_bytes(work_dir))} are free\n"
        f"Time: {total(times, f'about {format_seconds(seconds)}', unmeasured)}"
    )
