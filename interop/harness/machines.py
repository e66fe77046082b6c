"""Network namespaces that stand for machines, on a bridge that leads nowhere else.

This changes the network that it runs in, so it is only for `isolated/`, which has its own.
"""

import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.broker import BROKER_PORT, NAMESRV_PORT

# The bridge's own address, which clients have too.
HUB = "10.77.0.1"


def _run(command: str, text: str | None = None) -> None:
    subprocess.run(command.split(), input=text, text=True, check=True)


class Machine:
    def __init__(self, number: int) -> None:
        self.name, self.host = f"machine{number}", f"10.77.0.{10 + number}"
        self.prefix = ["ip", "netns", "exec", self.name]

    def ignore(self, hosts: Iterable[str]) -> None:
        """From now on, drops every packet from and to just these."""
        rules = "flush ruleset\n"
        if listed := ", ".join(hosts):
            chain = "chain {0} {{ type filter hook {0} priority 0; ip {1} {{ {2} }} drop; }}\n"
            chains = chain.format("input", "saddr", listed) + chain.format(
                "output", "daddr", listed
            )
            rules += f"table ip partition {{\n{chains}}}\n"
        _run(f"ip netns exec {self.name} nft -f /dev/stdin", rules)


@contextmanager
def machines(count: int) -> Iterator[list[Machine]]:
    made = [Machine(number) for number in range(1, count + 1)]
    _run("ip link add hub up type bridge")
    _run(f"ip address add {HUB}/24 dev hub")
    for machine in made:
        _run(f"ip netns add {machine.name}")
        _run(f"ip link add {machine.name} up master hub type veth peer eth0 netns {machine.name}")
        _run(f"ip -n {machine.name} address add {machine.host}/24 dev eth0")
        _run(f"ip -n {machine.name} link set eth0 up")
    try:
        yield made
    finally:
        for machine in made:
            _run(f"ip link delete {machine.name}")
            _run(f"ip netns delete {machine.name}")
        _run("ip link delete hub")


@contextmanager
def haproxy(folder: Path, hosts: list[str]) -> Iterator[None]:
    """Balances the hub's address over these, as docs/clusters.md has it."""
    config = """
defaults
  mode tcp
  timeout connect 500ms
  timeout client 150s
  timeout server 150s
  option redispatch 1
  option nolinger
  default-server check inter 300ms fall 2 rise 1 on-marked-down shutdown-sessions
"""
    for port in (NAMESRV_PORT, BROKER_PORT, BROKER_PORT - 2):
        config += f"listen port{port}\n  bind {HUB}:{port}\n"
        config += "".join(f"  server {host} {host}:{port}\n" for host in hosts)
    (folder / "haproxy.cfg").write_text(config)
    with (folder / "haproxy.log").open("wb") as log:
        process = subprocess.Popen(["haproxy", "-db", "-f", folder / "haproxy.cfg"], stderr=log)
    try:
        yield
    finally:
        process.kill()
        process.wait()
