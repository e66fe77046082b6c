"""An application that keeps at one thing, through whatever happens to the broker."""

import threading
import time
from collections.abc import Callable
from itertools import count
from typing import Generic, Self, TypeVar

from harness.driver import ClientError

Result = TypeVar("Result")


class Pulse(Generic[Result]):
    """Calls `act` with 0, 1, 2 and so on, in a thread of its own, while it is entered."""

    def __init__(self, act: Callable[[int], Result], pause: float = 0.02) -> None:
        # By number.
        self.results: dict[int, Result] = {}
        self.failures: dict[int, str] = {}
        # Of each success, in seconds since the epoch.
        self.times: list[float] = []
        self._act, self._pause = act, pause
        self._stopping = threading.Event()
        self._crash: BaseException | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        if self._crash:
            raise self._crash

    def _run(self) -> None:
        for number in count():
            try:
                self.results[number] = self._act(number)
                self.times.append(time.time())
            except ClientError as error:
                self.failures[number] = str(error)
            except Exception as error:
                self._crash = error
                return
            if self._stopping.wait(self._pause):
                return
