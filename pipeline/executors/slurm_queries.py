"""Queries of the cluster, through squeue and sinfo."""

import os
import socket
import subprocess
from contextlib import suppress
from ipaddress import ip_address

from pipeline.runtime.errors import PipelineError

MAX_LOOKUPS = 32  # Only this many node names are looked up, since a failed DNS lookup may take seconds.


def unfiltered_environment() -> dict[str, str]:
    """Return the environment without defaults such as SQUEUE_PARTITION, which would hide our jobs."""
    filters = ("SQUEUE_", "SINFO_", "SCANCEL_")
    return {name: value for name, value in os.environ.items() if not name.startswith(filters)}


def query(program: str, columns: str, *options: str) -> list[list[str]]:
    """Return the rows of squeue or sinfo, with hidden partitions. Only the last column may contain "|"."""
    command = [program, "--all", "--noheader", f"--format={columns}", *options]
    environment = unfiltered_environment()
    result = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120, env=environment)
    return [line.split("|", columns.count("|")) for line in result.stdout.splitlines()]


def awaits_nodes(job: str) -> bool:
    """Return whether a partition of this job allows its node count and has nodes down or drained."""
    try:
        [(count, partitions)] = query("squeue", "%D|%P", f"--jobs={job}")
        wanted = _number(count.partition("-")[0])
        for partition, sizes, nodes in query(
            "sinfo", "%R|%s|%F"
        ):  # sinfo cannot combine --partition and --all.
            min_nodes, _, max_nodes = sizes.partition("-")
            _, _, unavailable, total = map(_number, nodes.split("/"))
            allows = _number(min_nodes) <= wanted <= min(_number(max_nodes or min_nodes), total)
            if partition in partitions.split(",") and allows and unavailable:
                return True
    except (subprocess.SubprocessError, ValueError):  # A busy controller should not end the run.
        return True
    return False


def _number(text: str) -> float:
    """Parse a count, which Slurm may write as 2K for 2048."""
    return float(text.replace("infinite", "inf").removesuffix("K")) * (1024 if text.endswith("K") else 1)


def driver_host() -> str:
    """Return this machine's address as the nodes reach it. Debian maps a host's own name to 127.0.1.1."""
    name = socket.gethostname()
    with suppress(OSError):
        if not any(ip_address(info[4][0]).is_loopback for info in socket.getaddrinfo(name, None)):
            return name
    try:
        nodes = list(dict.fromkeys(node for [node] in query("sinfo", "%o", "--Node")))
    except subprocess.SubprocessError:
        nodes = []
    sources = []
    for node in nodes[:MAX_LOOKUPS]:
        if (source := _source_address(node)) and not ip_address(source).is_loopback:
            return source
        sources.append(source)
    if sources and all(sources):  # This machine is the whole cluster.
        return "127.0.0.1"
    raise PipelineError(
        f"The host name {name} has no address that the nodes could reach, and no route was found to a node "
        "that sinfo lists. Name the network between the nodes, as in --set slurm.interface=ib0."
    )


def _source_address(host: str) -> str:
    """Return our address on the route to this host, or "". Connecting a UDP socket sends nothing."""
    with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((host, 9))
        return probe.getsockname()[0]
    return ""
