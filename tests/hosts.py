"""Hosts as network namespaces, joined by a switch of their own and cut off from every other network."""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

IP = shutil.which("ip", path=f"{os.environ['PATH']}:/usr/sbin")


def ip(line):
    subprocess.run([IP, *line.split()], check=True, capture_output=True)


def can_make_hosts():
    try:
        with network(0):
            return True
    except (TypeError, subprocess.CalledProcessError):  # there is no ip, or no right to use it
        return False


@dataclass(frozen=True)
class Host:
    switch: str
    number: int

    @property
    def name(self):
        return f"{self.switch}-{self.number}"

    @property
    def address(self):
        return f"192.0.2.{self.number}"  # a range that is set aside for examples

    def command(self, *arguments):
        return [IP, "netns", "exec", self.name, *map(str, arguments)]

    def plug(self, is_in):
        """At the switch, so that packets vanish and neither end is told."""
        ip(f"-n {self.switch} link set port{self.number} {'master switch' if is_in else 'nomaster'}")


@contextmanager
def network(count):
    switch = f"reelcap-test-{os.getpid()}"
    hosts = [Host(switch, number) for number in range(1, count + 1)]
    with ExitStack() as stack:
        for name in (switch, *(host.name for host in hosts)):
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
        ip(f"-n {switch} link add switch up type bridge")
        for host in hosts:
            ip(f"-n {switch} link add port{host.number} up type veth peer name eth0 netns {host.name}")
            ip(f"-n {host.name} address add {host.address}/24 dev eth0")
            for link in ("lo", "eth0"):
                ip(f"-n {host.name} link set {link} up")
            host.plug(True)
        yield hosts
