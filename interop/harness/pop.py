"""Single POP calls, with Java 5."""

from collections.abc import Sequence

from harness.broker import BROKER_PORT
from harness.driver import Driver
from harness.messages import Delivery
from harness.waiting import gather

# Longer than any scenario.
FOREVER_MILLIS = 600_000


def handle(delivery: Delivery) -> str:
    return delivery.properties["POP_CK"]


class Popper:
    def __init__(
        self,
        driver: Driver,
        topic: str,
        group: str,
        *,
        ordered: bool = False,
        expression: str = "*",
        sql: bool = False,
    ) -> None:
        self._driver = driver
        self._subscription = {"ordered": ordered, "expression": expression, "sql": sql}
        self._target = {
            "name": driver.producer().name,
            "broker": f"{driver.broker.host}:{BROKER_PORT}",
            "topic": topic,
            "group": group,
        }

    def pop(
        self, limit: int = 32, invisible_millis: int = FOREVER_MILLIS, wait_millis: int = 500
    ) -> list[Delivery]:
        options = {"limit": limit, "invisibleMillis": invisible_millis, "waitMillis": wait_millis}
        found = self._driver.call("pop", **options, **self._subscription, **self._target)
        return Delivery.batch(found)

    def take(
        self, count: int, limit: int = 32, invisible_millis: int = FOREVER_MILLIS
    ) -> list[Delivery]:
        patience = self._driver.broker.patience
        return gather(lambda: self.pop(limit, invisible_millis), count, patience)

    def ack(self, handle: str) -> None:
        self._driver.call("ack", handle=handle, **self._target)

    def ack_batch(self, deliveries: Sequence[Delivery]) -> None:
        self._driver.call("batchAck", handles=[handle(d) for d in deliveries], **self._target)

    def change_invisible_time(self, handle: str, millis: int) -> str:
        """Returns the handle that replaces this one."""
        fields = {"handle": handle, "invisibleMillis": millis}
        return str(self._driver.call("changeInvisibleTime", **fields, **self._target))
