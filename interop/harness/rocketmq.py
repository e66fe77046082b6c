"""Apache RocketMQ. It is slow to start, so scenarios with the same settings share one."""

import os
import subprocess
from pathlib import Path
from signal import Signals

from harness.broker import Broker, Settings, conf_lines
from harness.paths import SCRIPTS

# What Apogee does without being asked.
SWITCHES = {
    "enablePropertyFilter": "true",
    "recallMessageEnable": "true",
    "traceTopicEnable": "true",
    # Or it takes 3 s to note a decision, and checks decided transactions meanwhile.
    "transactionOpBatchInterval": 100,
}


class RocketMQ(Broker):
    host = "127.0.0.1"
    # It leaves much to the clients' 20 s and 30 s timers.
    patience = 70

    def __init__(self, version: str = "5.5.1", joins: str | None = None) -> None:
        """It runs a name server of its own, unless it `joins` another."""
        self._environment = {"HEAP": "1g", "VERSION": version, "JOIN": joins or ""}
        self._settings: Settings | None = None
        self._running = False

    @property
    def namesrv(self) -> str:
        return self._environment["JOIN"] or super().namesrv

    def prepare(self, settings: Settings) -> None:
        if not self._running or settings != self._settings:
            self._script("start", *conf_lines(SWITCHES), *conf_lines(settings))
            self._settings, self._running = settings, True

    def start(self) -> None:
        self._script("again")
        self._running = True

    def stop(self, signal: Signals) -> None:
        self._running = False
        self._script("stop", signal.name)

    def log(self) -> str:
        cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
        home = Path(os.environ.get("PEER_HOME", cache / "apogee-peer"))
        return (home / "run/logs/rocketmqlogs/broker.log").read_text()

    def _script(self, *arguments: str) -> None:
        environment = os.environ | self._environment
        subprocess.run([SCRIPTS / "rocketmq", *arguments], env=environment, check=True)
