"""Finding a stored message by its ids, its keys or its time."""

import pytest

from harness.clients import GO, JAVA_4_4, JAVA_5
from harness.lookup import Lookup
from harness.messages import Message, bodies, numbered
from harness.waiting import eventually, fresh_millis

pytestmark = pytest.mark.clients([JAVA_4_4, JAVA_5])


def test_message_is_found_by_either_id(broker, driver, launch, topic):
    lookup = Lookup(driver, topic)
    for name, sender in (("java", driver), ("go", launch(GO))):
        messages = [Message(topic, f"{name}-{n}", "tag", ("key",)) for n in range(3)]
        receipt = sender.producer().send(messages)[1]

        [by_position] = lookup.by_offset_id(receipt.offset_id)
        assert (by_position.body, by_position.id) == (f"{name}-1", receipt.id)
        assert (by_position.queue, by_position.offset) == (receipt.queue, receipt.offset)
        assert eventually(lambda id=receipt.id: lookup.by_unique_id(id), broker.patience)
        assert bodies(lookup.by_unique_id(receipt.id)) == [f"{name}-1"]


def test_messages_are_found_by_key(broker, driver, topic, new_topic):
    keys = {"first": ("order-1", "客户"), "second": ("order-1",), "third": ("order-10", "客户")}
    producer = driver.producer()
    producer.send([Message(new_topic, "other topic", keys=("order-1",))])
    producer.send([Message(topic, body, keys=its_keys) for body, its_keys in keys.items()])
    lookup = Lookup(driver, topic)
    assert eventually(lambda: lookup.by_key("order-10"), broker.patience)

    assert sorted(bodies(lookup.by_key("order-1"))) == ["first", "second"]
    assert sorted(bodies(lookup.by_key("客户"))) == ["first", "third"]
    assert len(lookup.by_key("order-1", limit=1)) == 1
    assert lookup.by_key("order") == []
    hour_on = fresh_millis() + 3_600_000
    assert lookup.by_key("order-1", from_millis=hour_on) == []
    assert lookup.by_key("order-1", to_millis=hour_on - 7_200_000) == []


def test_offset_is_found_by_time(broker, driver, topic):
    producer = driver.producer()
    moments = []
    for label in ("early", "late"):
        moments.append(fresh_millis())
        producer.send(numbered(topic, label, 3, queue=1))
    assert eventually(lambda: broker.end_offset(topic, 1) == 6, broker.patience)
    lookup = Lookup(driver, topic)

    assert [lookup.offset_at(1, moment) for moment in (*moments, fresh_millis())] == [0, 3, 6]
