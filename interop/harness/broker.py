"""What a scenario can do to the server, be it Apogee or RocketMQ."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from signal import Signals
from typing import Any

from harness import remoting
from harness.messages import QUEUES
from harness.waiting import eventually

NAMESRV_PORT = 9876
BROKER_PORT = 10911

QUERY_CONSUMER_OFFSET = 14
UPDATE_CONSUMER_OFFSET = 15
UPDATE_AND_CREATE_TOPIC = 17
GET_MAX_OFFSET = 30
GET_MIN_OFFSET = 31
GET_CONSUMER_LIST_BY_GROUP = 38
GET_ROUTEINFO_BY_TOPIC = 105
UPDATE_AND_CREATE_SUBSCRIPTIONGROUP = 200

Settings = Mapping[str, object]


def conf_lines(settings: Settings) -> list[str]:
    return [f"{key}={value}" for key, value in settings.items()]


class Broker(ABC):
    host: str
    name = "broker-a"
    port = BROKER_PORT
    namesrv_port = NAMESRV_PORT
    # Whether Java 5 keeps its own timeouts, which a busy machine can overrun.
    hasty = False
    # Seconds to wait for what ought to happen promptly.
    patience: float

    @abstractmethod
    def start(self) -> None:
        """Starts on the data that it left, and returns when it is ready."""

    @abstractmethod
    def stop(self, signal: Signals) -> None:
        """Returns when the process is gone."""

    @abstractmethod
    def log(self) -> str: ...

    @property
    def namesrv(self) -> str:
        return f"{self.host}:{self.namesrv_port}"

    def request(self, code: int, body: object = None, **fields: object) -> remoting.Response:
        """One request to the broker's main port, with a body in JSON."""
        content = b"" if body is None else json.dumps(body).encode()
        return remoting.request(self.host, self.port, code, content, **fields)

    def create_topic(self, topic: str, queues: int = QUEUES) -> None:
        """Creates or resizes a topic, and waits for its route."""
        response = self.request(
            UPDATE_AND_CREATE_TOPIC,
            topic=topic,
            defaultTopic="TBW102",
            readQueueNums=queues,
            writeQueueNums=queues,
            perm=6,
            topicFilterType="SINGLE_TAG",
            order="false",
        )
        assert response.code == 0, response
        self.await_route(topic, readQueueNums=queues, writeQueueNums=queues)

    def create_group(self, group: str, **config: object) -> None:
        response = self.request(UPDATE_AND_CREATE_SUBSCRIPTIONGROUP, {"groupName": group, **config})
        assert response.code == 0, response

    def whole_route(self, topic: str, namesrv: str | None = None) -> dict[str, Any]:
        """From this name server, or else the first. Empty if the topic has none."""
        host, port = (namesrv or self.namesrv).split(";")[0].split(":")
        response = remoting.request(host, int(port), GET_ROUTEINFO_BY_TOPIC, topic=topic)
        # RocketMQ 4.7 writes integer keys bare.
        text = re.sub(rb"([{,])(\d+):", rb'\1"\2":', response.body)
        return dict(json.loads(text)) if response.code == 0 else {}

    def route(self, topic: str) -> dict[str, object]:
        """The topic's queue counts and permission on this broker; empty if it has no route."""
        shares = self.whole_route(topic).get("queueDatas", [])
        return next((share for share in shares if share["brokerName"] == self.name), {})

    def await_route(self, topic: str, **fields: object) -> None:
        wanted = {"brokerName": self.name, **fields}.items()
        published = eventually(lambda: wanted <= self.route(topic).items(), self.patience)
        assert published, f"the route of {topic} is {self.route(topic)}, expected {fields}"

    def await_member(self, group: str, count: int = 1) -> None:
        """A client's start may return while its first heartbeat is still on the way."""

        def joined() -> bool:
            response = self.request(GET_CONSUMER_LIST_BY_GROUP, consumerGroup=group)
            return response.code == 0 and len(json.loads(response.body)["consumerIdList"]) >= count

        assert eventually(joined, self.patience), f"{group} has fewer members than {count}"

    def logged(self, *phrases: str) -> bool:
        return any(all(p in line for p in phrases) for line in self.log().splitlines())

    def await_log(self, *phrases: str, within: float | None = None) -> None:
        found = eventually(lambda: self.logged(*phrases), within or self.patience)
        assert found, f"no line of the log has all of {phrases}"

    def start_offset(self, topic: str, queue: int) -> int:
        return int(self.request(GET_MIN_OFFSET, topic=topic, queueId=queue).fields["offset"])

    def end_offset(self, topic: str, queue: int) -> int:
        return int(self.request(GET_MAX_OFFSET, topic=topic, queueId=queue).fields["offset"])

    def stored(self, topic: str) -> int:
        return sum(self.end_offset(topic, queue) for queue in range(QUEUES))

    def commit(
        self, topic: str, group: str, offset: int, queues: Iterable[int] = range(QUEUES)
    ) -> None:
        """Stores this offset for the group on each queue."""
        self.create_group(group)
        fields = {"topic": topic, "consumerGroup": group, "commitOffset": offset}
        for queue in queues:
            assert self.request(UPDATE_CONSUMER_OFFSET, queueId=queue, **fields).code == 0

    def committed(self, topic: str, group: str) -> list[int]:
        """The group's stored offset on each queue; 0 where it has none."""
        key = {"topic": topic, "consumerGroup": group}
        responses = (
            self.request(QUERY_CONSUMER_OFFSET, queueId=queue, **key) for queue in range(QUEUES)
        )
        return [
            int(response.fields["offset"]) if response.code == 0 else 0 for response in responses
        ]
