"""The lite pull consumer, and Go's pull consumer, which resembles it."""

from harness.driver import Driver, unique
from harness.messages import Delivery
from harness.waiting import gather


class LiteConsumer:
    """Takes the given queues, or else subscribes and is given its share."""

    def __init__(
        self,
        driver: Driver,
        topic: str,
        group: str,
        *,
        queues: list[int] | None = None,
        expression: str = "*",
    ) -> None:
        self._driver = driver
        self._target = {"name": unique("lite"), "topic": topic}
        options = {"group": group, "queues": queues, "expression": expression}
        driver.call("liteConsumer", namesrv=driver.broker.namesrv, **options, **self._target)

    def poll(self) -> list[Delivery]:
        return Delivery.batch(self._driver.call("poll", waitMillis=500, **self._target))

    def take(self, count: int) -> list[Delivery]:
        return gather(self.poll, count, self._driver.broker.patience)

    def seek(self, queue: int, offset: int) -> None:
        self._driver.call("seek", queue=queue, offset=offset, **self._target)

    def commit(self) -> None:
        """Commits all that was polled. Java tells the broker later, or when it stops."""
        self._driver.call("commit", **self._target)

    def stop(self) -> None:
        self._driver.call("stop", **self._target)
