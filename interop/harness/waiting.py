"""Waiting for a condition."""

import time
from collections.abc import Callable

from harness.messages import Delivery, now_millis


def eventually(condition: Callable[[], object], within: float) -> bool:
    """Polls until the condition holds, and returns whether it did so in time."""
    deadline = time.monotonic() + within
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def fresh_millis() -> int:
    """A time that is after all that has happened and before all that will."""
    moment = now_millis() + 2
    eventually(lambda: now_millis() > moment + 2, 1)
    return moment


def gather(fetch: Callable[[], list[Delivery]], count: int, within: float) -> list[Delivery]:
    """Fetches until at least this many messages have come, and returns them all."""
    found: list[Delivery] = []

    def enough() -> bool:
        found.extend(fetch())
        return len(found) >= count

    assert eventually(enough, within), f"{len(found)} of {count} messages came within {within} s"
    return found
