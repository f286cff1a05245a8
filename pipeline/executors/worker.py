"""The entry point of a pool's worker: `python -m pipeline.executors.worker ADDRESS ...`."""

import argparse
import asyncio
import logging
import os
import sys
from pathlib import Path

import dask.config
from distributed import Security, Status, Worker

from pipeline.settings.cluster import port_range

DASK_CONFIG = {
    "distributed.worker.profile.enabled": False,  # The profiler interrupts the work 100 times a second.
    "distributed.admin.tick.limit": "1h",
    "distributed.scheduler.work-stealing": False,
}
# Dask would serve these HTTP routes without TLS, even with no dashboard.
NO_HTTP_ROUTES: dict[str, list[str]] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


def security_from(key_file: Path) -> Security:
    """Return the TLS settings for a file that holds a key and its self-signed certificate."""
    roles = {f"tls_{role}_cert": str(key_file) for role in ("client", "scheduler", "worker")}
    keys = {f"tls_{role}_key": str(key_file) for role in ("client", "scheduler", "worker")}
    return Security(require_encryption=True, tls_ca_file=str(key_file), **roles, **keys)


async def serve(options: argparse.Namespace) -> None:
    worker = Worker(
        options.scheduler,
        name=options.name,
        nthreads=1,
        memory_limit=0,  # The worker holds no data to spill, and pausing it would not free memory.
        security=security_from(options.key_file),
        interface=options.interface,
        port=list(options.ports) if options.ports else None,
        death_timeout=options.death_timeout,
        dashboard=False,
        dashboard_address="127.0.0.1:0",
    )
    worker.cores = options.cores  # type: ignore[attr-defined]
    await worker
    while worker.status == Status.running:
        await asyncio.sleep(0.1)
    os._exit(0)  # The driver is gone, and the running call must not outlive it.


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("scheduler")
    parser.add_argument("--name")
    parser.add_argument("--key-file", type=Path)
    parser.add_argument("--cores", type=int)
    parser.add_argument("--interface")
    parser.add_argument("--ports", type=port_range)
    parser.add_argument("--death-timeout", type=float, default=120)
    options, _ = parser.parse_known_args()  # Ignore the thread and memory flags that dask-jobqueue adds.
    if not options.key_file.exists():
        sys.exit(f"{options.key_file} is missing: the run has ended, or this node cannot see the work folder")
    logging.basicConfig(format="%(asctime)s %(message)s")
    with dask.config.set(DASK_CONFIG | NO_HTTP_ROUTES):
        try:
            asyncio.run(serve(options))
        except (OSError, RuntimeError, ValueError) as error:
            sys.exit(
                f"No connection to {options.scheduler} ({error}); slurm.interface chooses the network, "
                "and slurm.scheduler_ports and slurm.worker_ports the ports"
            )


if __name__ == "__main__":
    main()
