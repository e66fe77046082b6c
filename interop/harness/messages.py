"""What goes to a producer, and what comes back from it and from a consumer."""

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
                offset=message.get("offset"),
                reconsume_times=message.get("reconsumeTimes"),
                stored_bytes=message.get("storedBytes"),
            )
            for message in messages
        ]


def numbered(topic: str, label: str, count: int, queue: int | None = None) -> list[Message]:
    return [Message(topic, f"{label}-{n}", queue=queue) for n in range(count)]
