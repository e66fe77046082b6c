"""A message that the listener fails comes back, and in the end goes to the dead-letter topic."""

import pytest

from harness.clients import EVERY, JAVA_3_2, STREAM
from harness.messages import Message

ALWAYS = 1000
DEFAULT_LIMIT = 16


@pytest.mark.settings(messageDelayLevel=" ".join(["1s"] * 18))
@pytest.mark.clients(EVERY)
def test_failing_message_is_retried_intact_then_dead_lettered(broker, client, driver, topic, group):
    # 3.2.6 cannot set a limit, so it shows the group's own.
    limit = None if client is JAVA_3_2 else 2
    attempts = 1 + (limit or DEFAULT_LIMIT)
    message = Message(topic, "毒药", "poison", ("order-1", "order-2"), {"region": "east"})
    driver.producer().send([message])

    consumer = driver.consumer(topic, group, failures=ALWAYS, max_reconsume_times=limit)
    deliveries = consumer.expect([message] * attempts, within=broker.patience + attempts)

    assert {(d.topic, d.tag, d.keys) for d in deliveries} == {(topic, message.tag, message.keys)}
    assert {d.properties["region"] for d in deliveries} == {"east"}
    if client is not STREAM:
        assert [d.reconsume_times for d in deliveries] == list(range(attempts))
    # 3.2.6 has no id of its own for a message: it shows the position, which each copy changes.
    ids = [
        d.properties.get("ORIGIN_MESSAGE_ID", d.id) if client is JAVA_3_2 else d.id
        for d in deliveries
    ]
    assert set(ids) == {deliveries[0].id}

    broker.await_route(f"%DLQ%{group}")
    undertaker = driver.consumer(f"%DLQ%{group}", f"{group}-dead", position="FIRST_OFFSET")
    [dead] = undertaker.expect([message])
    assert (dead.tag, dead.keys) == (message.tag, message.keys)
    if client is not STREAM:
        assert dead.properties["RETRY_TOPIC"] == topic
    consumer.expect_silence(1.5)


@pytest.mark.settings(messageDelayLevel="1h 1h 1s 4s 1s")
def test_retries_climb_the_delay_levels_from_the_third_until_success(broker, driver, topic, group):
    message = Message(topic, "flaky")
    driver.producer().send([message])
    consumer = driver.consumer(topic, group, failures=2)
    consumer.expect([message] * 2)
    consumer.expect_silence(3)

    consumer.expect([message], within=4)

    consumer.expect_silence(2)
    assert broker.route(f"%DLQ%{group}") == {}
