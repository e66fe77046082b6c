"""The real binary, fresh for each scenario."""

import os
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from signal import SIGKILL, Signals
from typing import TypeVar

from harness.broker import Broker, Settings, conf_lines
from harness.waiting import eventually

CLAIM_PORT = 9875


@contextmanager
def claimed_address() -> Iterator[str]:
    """A loopback address that no other worker or run uses. A bound socket is the lock on it."""
    with socket.socket() as claim:
        for host in (f"127.0.0.{n}" for n in range(10, 251)):
            try:
                claim.bind((host, CLAIM_PORT))
            except OSError:
                continue
            yield host
            return
    raise OSError("no loopback address from 127.0.0.10 to 127.0.0.250 is free")


class Apogee(Broker):
    # Below the clients' 20 s rebalance timer, so that a broker which leans on it fails.
    patience = 15

    def __init__(self, host: str, folder: Path, *options: str, prefix: Sequence[str] = ()) -> None:
        """`prefix` is a command that runs it."""
        self.host = host
        self.data = folder / "data"
        # For the next start.
        self.options = list(options)
        self._prefix = prefix
        self._folder = folder
        self.process: subprocess.Popen[bytes]
        folder.mkdir(exist_ok=True)
        (folder / "broker.conf").touch()

    def configure(self, settings: Settings) -> None:
        lines = conf_lines(settings)
        (self._folder / "broker.conf").write_text("".join(f"{line}\n" for line in lines))

    def arguments(self) -> list[str]:
        return ["serve", "--data-dir", str(self.data), "-c", str(self._folder / "broker.conf")]

    def start(self) -> None:
        command = [*self._prefix, os.environ["APOGEE_BIN"], *self.arguments()]
        command += ["--listen", self.host, *self.options]
        output = self._folder / "broker.out"
        with output.open("wb") as stdout, (self._folder / "broker.log").open("ab") as stderr:
            self.process = subprocess.Popen(command, stdout=stdout, stderr=stderr)

        def ready() -> bool:
            return b"Apogee is ready" in output.read_bytes()

        eventually(lambda: ready() or self.process.poll() is not None, self.patience)
        if not ready():
            self.stop(SIGKILL)
            raise RuntimeError(f"Apogee did not start:\n{self.log()}")

    def stop(self, signal: Signals) -> None:
        self.process.send_signal(signal)
        self.process.wait(self.patience)

    def repair(self) -> str:
        """Returns the report."""
        command = [os.environ["APOGEE_BIN"], "store", "repair", "--data-dir", str(self.data)]
        return subprocess.check_output(command, text=True)

    def log(self) -> str:
        return (self._folder / "broker.log").read_text()


class NameServer(Apogee):
    def arguments(self) -> list[str]:
        return ["namesrv", "--namesrv-port", str(self.namesrv_port)]


class JoinedBroker(Apogee):
    def __init__(self, host: str, folder: Path, name: str, namesrv: str) -> None:
        super().__init__(host, folder)
        self.name, self._namesrv = name, namesrv

    @property
    def namesrv(self) -> str:
        return self._namesrv

    def arguments(self) -> list[str]:
        own = ["-n", self.namesrv, "--broker-name", self.name, "--broker-port", str(self.port)]
        return ["broker", *own, *super().arguments()[1:]]


Server = TypeVar("Server", bound=Broker)


@contextmanager
def running(server: Server) -> Iterator[Server]:
    server.start()
    try:
        yield server
    finally:
        server.stop(SIGKILL)
