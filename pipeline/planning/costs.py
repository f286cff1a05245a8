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
    """What a stage has to do, as far as that is known before it runs. Sizes are in bytes."""

    units: float | None = 1  # The stage's time is proportional to this. None means that it is unknown.
    disk: int | None = 0  # None means as much as last time.
    download: int | None = 0  # None means that the size is unknown.
    source: str = ""  # Where the download comes from.
    variant: str = ""  # It tells apart the workloads of one stage that go at different rates.
    requests: int | None = 0  # The requests to a model's server. None means one for each of unknown items.


@dataclass(frozen=True)
class Cost:
    seconds: float | None
    disk: int | None
    download: int | None
    source: str
    requests: int | None = 0

    def __str__(self) -> str:
        parts = []
        if self.requests is None:
            parts.append("a request to the server for each item or shot")
        elif self.requests:
            parts.append(f"{self.requests:,} {'request' if self.requests == 1 else 'requests'} to the server")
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
    """Count the videos that go through the network in all the epochs of a phase."""
    passes = (math.ceil(len(item.captions) / spec.captions_per_video) for item in items)
    per_epoch = sum(passes) if phase.every_caption else len(items)
    return phase.epochs * max(per_epoch, spec.min_steps * min(spec.batch_size, len(items)))


def _rate_file(rate_name: str, workload: Workload) -> Path:
    return user_cache("rates") / f"{digest(platform.node(), rate_name, workload.variant)}.json"


def _read_rate(path: Path) -> dict[str, float]:
    """Return a saved measurement. One that cannot be read counts as never made."""
    with suppress(OSError, PipelineError):
        saved = read_json(path) or {}
        if has_fields(saved, units=(int, float), seconds=(int, float), disk=int) and saved["units"] > 0:
            return saved
    return {}


def save_rate(rate_name: str, workload: Workload, seconds: float, disk: int) -> None:
    """Save a measurement, unless it is much smaller than the saved one, and so mostly start-up time."""
    path = _rate_file(rate_name, workload)
    if workload.units and 2 * workload.units >= _read_rate(path).get("units", 0):
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_json(path, {"units": workload.units, "seconds": seconds, "disk": disk})


def estimate(rate_name: str, workload: Workload) -> Cost:
    rate, units = _read_rate(_rate_file(rate_name, workload)), workload.units
    seconds = units and (rate["seconds"] * units / rate["units"] if rate else None)
    disk = int(rate["disk"]) if workload.disk is None and rate else workload.disk
    return Cost(seconds, disk, workload.download, workload.source, workload.requests)


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free


def disk_warning(costs: Sequence[Cost], work_dir: Path) -> str:
    needed, free = sum(cost.disk or 0 for cost in costs), free_bytes(work_dir)
    if needed <= free:
        return ""
    return (
        f"This run will not fit: it needs about {format_bytes(needed)} in {work_dir}, and "
        f"{format_bytes(free)} are free. Free some space, give another --work-dir, or take fewer frames."
    )


def _with_unknowns(total: str, values: Sequence[float | None], cause: str) -> str:
    """Add to a total how many stages it leaves out, because their value is None."""
    if not (count := values.count(None)):
        return total
    stages = f"{count} {'stage' if count == 1 else 'stages'} {cause}"
    return f"{total}, without {stages}" if any(values) else f"not known for {stages}"


def format_totals(costs: Sequence[Cost], work_dir: Path) -> str:
    downloads = [*{cost.source: cost.download for cost in costs if cost.download != 0}.values()]
    disks, times = [cost.disk for cost in costs], [cost.seconds for cost in costs]
    download, disk, seconds = (sum(filter(None, values)) for values in (downloads, disks, times))
    fetched = format_bytes(download) if download else "none"
    unmeasured = "that this machine has not run yet"
    return (
        f"Downloads: {_with_unknowns(fetched, downloads, 'with other weights')}\n"
        f"Disk space: {_with_unknowns(f'about {format_bytes(disk)}', disks, unmeasured)}; "
        f"{format_bytes(free_bytes(work_dir))} are free\n"
        f"Time: {_with_unknowns(f'about {format_seconds(seconds)}', times, unmeasured)}"
    )
