"""What goes to a producer, and what comes back from it and from a consumer."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

QUEUES = 4


@dataclass(frozen=True)
class Message:
    topic: str
    # Scenarios tell messages apart by their bodies.
    body: str
    tag: str | None = None
    keys: tuple[str, ...] = ()
    properties: dict[str, str] = field(default_factory=dict)
    # Only for synchronous sends. None leaves the choice to the client.
    queue: int | None = None


@dataclass(frozen=True)
class Receipt:
    id: str
    queue: int
    offset: int
    offset_id: str | None
    recall_handle: str | None

    @classmethod
    def of(cls, receipt: dict[str, Any]) -> Self:
        place = receipt["id"], receipt["queue"], receipt["offset"]
        return cls(*place, receipt.get("offsetId"), receipt.get("recallHandle"))


@dataclass(frozen=True)
class Delivery:
    topic: str
    body: str
    tag: str | None
    keys: tuple[str, ...]
    properties: dict[str, str]
    id: str
    queue: int
    batch_size: int
    arrived_millis: int
    # Spring Cloud Stream hides these three from the application.
    offset: int | None
    reconsume_times: int | None
    stored_bytes: int | None

    @classmethod
    def batch(cls, messages: list[dict[str, Any]]) -> list[Self]:
        return [
            cls(
                topic=message["topic"],
                body=message["body"],
                tag=message.get("tag") or None,
                keys=tuple(message.get("keys", "").split()),
                properties=message["properties"],
                id=message["id"],
                queue=message["queue"],
                batch_size=len(messages),
                arrived_millis=now_millis(),
                offset=message.get("offset"),
                reconsume_times=message.get("reconsumeTimes"),
                stored_bytes=message.get("storedBytes"),
            )
            for message in messages
        ]


def now_millis() -> int:
    return time.time_ns() // 1_000_000


def timer(topic: str, body: str, due_millis: int) -> Message:
    """Always on queue 0, so that the arrival of a later timer proves an earlier one absent."""
    return Message(topic, body, properties={"TIMER_DELIVER_MS": str(due_millis)}, queue=0)


def bodies(messages: Iterable[Message | Delivery]) -> list[str]:
    return [message.body for message in messages]


def numbered(topic: str, label: str, count: int, queue: int | None = None) -> list[Message]:
    return [Message(topic, f"{label}-{n}", queue=queue) for n in range(count)]
