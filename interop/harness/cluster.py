"""Replicas of one broker."""

import json
import os
import subprocess
from collections.abc import Sequence
from signal import Signals

from harness.apogee import Apogee
from harness.broker import Broker
from harness.waiting import eventually

PEER_PORT = 9877


class Cluster(Broker):
    """Its `host` is the floating address if it has one, or else whichever node last led."""

    patience = Apogee.patience

    def __init__(self, nodes: Sequence[Apogee], *options: str, floating: str | None = None) -> None:
        """`options` are for every node, and for `apogee cluster`."""
        self.nodes, self._options, self._floating = nodes, options, floating
        self.host = floating or nodes[0].host
        peers = ",".join(f"{n}={node.host}:{PEER_PORT}" for n, node in enumerate(nodes, 1))
        for number, node in enumerate(nodes, 1):
            node.options += ["--node-id", str(number), "--peers", peers, *options]
            node.options += ["--advertise", floating] if floating else []

    @property
    def namesrv(self) -> str:
        """Only the living, since a Java 5 consumer does not start if it picks one that is down."""
        living = [node.host for node in self.nodes if node.process.poll() is None]
        hosts = [self._floating] if self._floating else living
        hosts.sort(key=lambda host: host != self.host)
        return ";".join(f"{host}:{self.namesrv_port}" for host in hosts)

    def start(self) -> None:
        for node in self.nodes:
            node.start()
        self.await_whole()

    def stop(self, signal: Signals) -> None:
        for node in self.nodes:
            node.process.send_signal(signal)
        for node in self.nodes:
            node.process.wait(self.patience)

    def log(self) -> str:
        lines = (f"{line} [{node.host}]" for node in self.nodes for line in node.log().splitlines())
        return "\n".join(sorted(lines))

    def command(self, node: Apogee, *arguments: str) -> list[str]:
        """Runs `apogee cluster`, and gives each member's role; none if that fails."""
        command = [os.environ["APOGEE_BIN"], "cluster", *arguments, "--json", "--peer", node.host]
        result = subprocess.run([*command, *self._options], capture_output=True, check=False)
        return [row["role"] for row in json.loads(result.stdout)] if result.returncode == 0 else []

    def leader(self, among: Sequence[Apogee] | None = None) -> Apogee:
        """Waits for one, by asking these nodes."""
        roles: list[str] = []

        def is_elected() -> bool:
            answers = (self.command(node, "status") for node in among or self.nodes)
            roles[:] = next(filter(None, answers), [])
            return bool(roles)

        assert eventually(is_elected, self.patience), "there is no leader"
        leader = self.nodes[roles.index("leader")]
        self.host = self._floating or leader.host
        return leader

    def others(self, node: Apogee) -> list[Apogee]:
        return [other for other in self.nodes if other is not node]

    def await_whole(self) -> None:
        def is_whole() -> bool:
            return self.command(self.leader(), "status").count("follower") == len(self.nodes) - 1

        assert eventually(is_whole, self.patience), "some node is not a follower"
