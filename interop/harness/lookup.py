"""Finding stored messages, with a Java client from 4.4 on."""

from harness.driver import ClientError, Driver
from harness.messages import Delivery

END_OF_TIME = 2**63 - 1
NO_MESSAGE = "CODE: 208 "


class Lookup:
    def __init__(self, driver: Driver, topic: str) -> None:
        self._driver = driver
        self._target = {"name": driver.producer().name, "topic": topic}

    def by_offset_id(self, offset_id: str) -> list[Delivery]:
        return self._find("byOffsetId", key=offset_id)

    def by_unique_id(self, unique_id: str) -> list[Delivery]:
        return self._find("byUniqueId", key=unique_id)

    def by_key(
        self, key: str, from_millis: int = 0, to_millis: int = END_OF_TIME, limit: int = 32
    ) -> list[Delivery]:
        return self._find("byKey", key=key, fromMillis=from_millis, toMillis=to_millis, limit=limit)

    def offset_at(self, queue: int, millis: int) -> int:
        return int(self._driver.call("offsetAt", queue=queue, fromMillis=millis, **self._target))

    def _find(self, op: str, **fields: object) -> list[Delivery]:
        try:
            return Delivery.batch(self._driver.call(op, **fields, **self._target))
        except ClientError as error:
            if NO_MESSAGE not in str(error):
                raise
            return []
