"""Waiting for a condition."""

import time
from collections.abc import Callable


def eventually(condition: Callable[[], object], within: float) -> bool:
    """Polls until the condition holds, and returns whether it did so in time."""
    deadline = time.monotonic() + within
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True
