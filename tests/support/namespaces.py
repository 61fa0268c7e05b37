"""Nodes as network namespaces, joined by a bridge in one more. Nothing outside them is touched."""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from typing import NamedTuple


class Node(NamedTuple):
    name: str
    host: str
    switch: str
    port: str

    def command(self, *args):
        return ["ip", "netns", "exec", self.name, *map(str, args)]

    def unplug(self):
        _run("ip", "-n", self.name, "link", "set", "wire", "down")

    def limit(self, mbit_per_s):
        """Each way."""
        shape = ["rate", f"{mbit_per_s}mbit", "burst", max(8000, int(250 * mbit_per_s)), "latency", "50ms"]
        for namespace, device in ((self.name, "wire"), (self.switch, self.port)):
            _run("tc", "-n", namespace, "qdisc", "replace", "dev", device, "root", "tbf", *shape)


def can_make_nodes():
    has_tools = all(map(shutil.which, ["ip", "tc", "unshare"])) and os.geteuid() == 0
    return has_tools and subprocess.run(["unshare", "--net", "--mount", "true"]).returncode == 0


@contextmanager
def nodes(count):
    switch, *names = (f"rlsched-{os.getpid()}-{index}" for index in range(count + 1))
    with ExitStack() as stack:
        for name in (switch, *names):
            _run("ip", "netns", "add", name)
            stack.callback(_run, "ip", "netns", "delete", name)
        _run("ip", "-n", switch, "link", "add", "bridge0", "up", "type", "bridge")
        made = [Node(name, f"10.77.0.{index}", switch, f"port{index}") for index, name in enumerate(names, 1)]
        for node in made:
            port = ["link", "add", node.port, "up", "master", "bridge0"]
            _run("ip", "-n", switch, *port, "type", "veth", "peer", "name", "wire", "netns", node.name)
            _run("ip", "-n", node.name, "address", "add", f"{node.host}/24", "dev", "wire")
            for device in ("lo", "wire"):
                _run("ip", "-n", node.name, "link", "set", device, "up")
        yield made


def _run(*command):
    subprocess.run(list(map(str, command)), check=True)
