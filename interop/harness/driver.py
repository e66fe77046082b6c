"""A real client in a process of its own.

A driver reads one JSON command a line, `{"id", "op", "name", ...}`, and runs commands concurrently.
It writes `{"reply": {"id", "result" or "error"}}` for each, and `{"delivery": {"consumer",
"messages"}}` whenever a listener is called. At the end of its input it shuts its clients down and
exits. The uses of `call`, here and in `lite_pull`, `lookup`, `pop` and `transactions`, list the
operations and their fields.
"""

import json
import os
import subprocess
import threading
import uuid
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import asdict
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any, Literal

from harness.broker import Broker
from harness.clients import Client
from harness.messages import QUEUES, Delivery, Message, Receipt, bodies
from harness.waiting import eventually

# Only catches a hung driver: the clients' own timeouts are all shorter.
COMMAND_SECONDS = 90

Mode = Literal["sync", "async", "oneway", "batch"]
Position = Literal["FIRST_OFFSET", "LAST_OFFSET"] | datetime


class ClientError(Exception):
    """The client library reported a failure to the application."""


def unique(prefix: str) -> str:
    return f"{prefix}-{uuid.uuid4().hex[:10]}"


class Driver:
    def __init__(self, client: Client, broker: Broker, home: Path) -> None:
        self.broker = broker
        self._home = home
        self._ids = count()
        self._input_lock = threading.Lock()
        self._pending: dict[int, Future[Any]] = {}
        self._deliveries: dict[str, list[Delivery]] = {}
        self._transcript: list[str] = []
        home.mkdir()
        with (home / "driver.log").open("wb") as log:
            self._process = subprocess.Popen(
                client.command(home),
                # A client left without a name server would ask a public host for one.
                env=os.environ | {"HOME": str(home), "NAMESRV_ADDR": broker.namesrv, "TZ": "UTC"},
                cwd=home,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                encoding="utf-8",
            )
        assert self._process.stdin
        self._input = self._process.stdin
        threading.Thread(target=self._read_events, daemon=True).start()

    def producer(
        self,
        *,
        compress: bool = True,
        namespace: str | None = None,
        trace: bool = False,
        brisk: bool = False,
        once: bool = False,
        namesrv: str | None = None,
    ) -> "Producer":
        """With `once`, a Java client does not try a send again."""
        name = unique("producer")
        options = {"compress": compress, "namespace": namespace, "trace": trace}
        options |= {"brisk": brisk, "once": once}
        self.call("producer", name=name, namesrv=namesrv or self.broker.namesrv, **options)
        return Producer(self, name)

    def consumer(
        self,
        topic: str,
        group: str,
        *,
        expression: str = "*",
        position: Position = "LAST_OFFSET",
        broadcast: bool = False,
        batch_size: int = 1,
        failures: int = 0,
        max_reconsume_times: int | None = None,
        sql: bool = False,
        ordered: bool = False,
        broker_assigns: bool = False,
        namespace: str | None = None,
        trace: bool = False,
        brisk: bool = False,
        instance: str | None = None,
        namesrv: str | None = None,
    ) -> "Consumer":
        """Starts a push consumer whose listener fails each message `failures` times.

        Its client id ends with `instance`, by default its name. A `brisk` Java client sends
        heartbeats and refreshes routes twice a second, instead of twice a minute.
        """
        name = unique("consumer")
        start: dict[str, object] = {"position": position}
        if isinstance(position, datetime):
            timestamp = f"{position.astimezone(UTC):%Y%m%d%H%M%S}"
            start = {"position": "TIMESTAMP", "timestamp": timestamp}
        consumer = self.listen(name)
        self.call(
            "consumer",
            name=name,
            namesrv=namesrv or self.broker.namesrv,
            topic=topic,
            group=group,
            expression=expression,
            broadcast=broadcast,
            batchSize=batch_size,
            failures=failures,
            maxReconsumeTimes=max_reconsume_times,
            sql=sql,
            ordered=ordered,
            brokerAssigns=broker_assigns,
            namespace=namespace,
            trace=trace,
            brisk=brisk,
            instance=instance or name,
            **start,
        )
        return consumer

    def listen(self, name: str) -> "Consumer":
        """Collects the deliveries that the driver reports under this name."""
        self._deliveries[name] = []
        return Consumer(self, name, self._deliveries[name])

    def pull(self, topic: str, group: str, queue: int, offset: int) -> list[Delivery]:
        """One long poll by a pull consumer. Only the plain Java drivers have it."""
        place = {"topic": topic, "group": group, "queue": queue, "offset": offset}
        found = self.call("pull", name=unique("puller"), namesrv=self.broker.namesrv, **place)
        return Delivery.batch(found)

    def call(self, op: str, **fields: object) -> Any:
        reply: Future[Any] = Future()
        with self._input_lock:
            number = next(self._ids)
            self._pending[number] = reply
            line = json.dumps({"id": number, "op": op, "hasty": self.broker.hasty, **fields})
            self._record(">", line)
            print(line, file=self._input, flush=True)
        return reply.result(COMMAND_SECONDS)

    def exit(self) -> None:
        """Shuts the clients down and ends the process, as a well-behaved application does."""
        self._input.close()
        assert self._process.wait(COMMAND_SECONDS) == 0

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def logs(self) -> dict[str, str]:
        files = sorted(self._home.rglob("*.log"))
        logs = {"transcript": "\n".join(self._transcript)}
        return logs | {file.name: file.read_text(errors="replace") for file in files}

    def _record(self, direction: str, line: str) -> None:
        self._transcript.append(f"{datetime.now(UTC):%T.%f} {direction} {line.rstrip()[:500]}")

    def _read_events(self) -> None:
        assert self._process.stdout
        for line in self._process.stdout:
            self._record("<", line)
            if not line.endswith("\n"):
                break  # It was killed in mid-line.
            match json.loads(line):
                case {"delivery": {"consumer": name, "messages": messages}}:
                    self._deliveries[name].extend(Delivery.batch(messages))
                case {"reply": {"id": number, "error": error}}:
                    self._pending.pop(number).set_exception(ClientError(error))
                case {"reply": reply}:
                    self._pending.pop(reply["id"]).set_result(reply.get("result"))
        for reply in list(self._pending.values()):
            reply.set_exception(EOFError("the driver exited"))


class Producer:
    def __init__(self, driver: Driver, name: str) -> None:
        self._driver = driver
        self.name = name

    def send(self, messages: Sequence[Message], mode: Mode = "sync") -> list[Receipt]:
        """Returns a receipt for each message; one for a whole batch; none for one-way sends."""
        fields = [asdict(message) for message in messages]
        receipts = self._driver.call("send", name=self.name, mode=mode, messages=fields)
        return [Receipt.of(receipt) for receipt in receipts]

    def send_to_each_queue(self, topic: str, label: str) -> list[Message]:
        messages = [Message(topic, f"{label}-{queue}", queue=queue) for queue in range(QUEUES)]
        self.send(messages)
        return messages

    def recall(self, topic: str, receipt: Receipt) -> str:
        """Returns the id of the recalled message."""
        fields = {"topic": topic, "handle": receipt.recall_handle}
        return str(self._driver.call("recall", name=self.name, **fields))

    def request(self, message: Message) -> str:
        """Returns the body of the reply."""
        fields = {"messages": [asdict(message)], "waitMillis": self._driver.broker.patience * 1000}
        return str(self._driver.call("request", name=self.name, **fields))

    def reply(self, request: Delivery, body: str) -> None:
        message = Message(request.topic, body, properties=request.properties)
        self._driver.call("reply", name=self.name, messages=[asdict(message)])


class Consumer:
    def __init__(self, driver: Driver, name: str, deliveries: list[Delivery]) -> None:
        self._driver = driver
        self.name = name
        self._checked = 0
        # Grows as the listener is called.
        self.deliveries = deliveries

    def expect_at_least(
        self, messages: Sequence[Message], within: float | None = None
    ) -> list[Delivery]:
        """Asserts that these arrive, in any order. Returns what came since the previous check."""
        within = within or self._driver.broker.patience
        wanted = _bodies(messages)
        eventually(lambda: wanted <= _bodies(self.deliveries[self._checked :]), within)
        arrived = self.deliveries[self._checked :]
        self._checked += len(arrived)
        missing = wanted - _bodies(arrived)
        assert not missing, f"not delivered within {within} s: {_sample(missing)}"
        return arrived

    def expect(self, messages: Sequence[Message], within: float | None = None) -> list[Delivery]:
        """Also asserts that nothing else came, and nothing came twice."""
        arrived = self.expect_at_least(messages, within)
        surplus = _bodies(arrived) - _bodies(messages)
        assert not surplus, f"delivered but not expected: {_sample(surplus)}"
        return arrived

    def expect_silence(self, seconds: float) -> None:
        eventually(lambda: len(self.deliveries) > self._checked, seconds)
        self.expect([])

    def stop(self) -> None:
        self._driver.call("stop", name=self.name)


def _bodies(messages: Sequence[Message | Delivery]) -> Counter[str]:
    return Counter(bodies(messages))


def _sample(counts: Counter[str]) -> str:
    return f"{counts.total()} messages, such as {[body[:40] for body in counts][:8]}"
