"""Consumers that poll, seek and commit for themselves."""

import pytest

from harness.clients import JAVA_4_9, JAVA_5, SINCE_4_9
from harness.lite_pull import LiteConsumer
from harness.messages import Message, bodies, numbered
from harness.waiting import eventually


@pytest.mark.clients(SINCE_4_9)
def test_assigned_queue_resumes_from_the_commit(broker, driver, topic, group):
    producer = driver.producer()
    first, second = numbered(topic, "first", 5, queue=1), numbered(topic, "second", 3, queue=1)
    producer.send([Message(topic, "elsewhere", queue=0), *first])
    consumer = LiteConsumer(driver, topic, group, queues=[1])
    assert bodies(consumer.take(5)) == bodies(first)
    consumer.commit()
    producer.send(second)
    assert bodies(consumer.take(3)) == bodies(second)

    consumer.stop()

    assert eventually(lambda: broker.committed(topic, group) == [0, 5, 0, 0], broker.patience)
    assert bodies(LiteConsumer(driver, topic, group, queues=[1]).take(3)) == bodies(second)


# Go applies a seek only when its held pull has expired.
@pytest.mark.clients([JAVA_4_9, JAVA_5])
def test_seek_replays_from_an_offset(driver, topic, group):
    messages = numbered(topic, "entry", 8, queue=0)
    driver.producer().send(messages)
    consumer = LiteConsumer(driver, topic, group, queues=[0])
    consumer.take(8)
    # A seek interrupts the client's pull, which must be idle for that to be harmless.
    assert consumer.poll() == []

    consumer.seek(queue=0, offset=5)

    assert bodies(consumer.take(3)) == bodies(messages[5:])


@pytest.mark.clients(SINCE_4_9)
def test_subscriber_gets_its_tag_from_every_queue(driver, topic, group):
    messages = [Message(topic, f"{tag}-{q}", tag, queue=q) for tag in "ab" for q in range(4)]
    driver.producer().send(messages)

    consumer = LiteConsumer(driver, topic, group, expression="b")

    assert sorted(bodies(consumer.take(4))) == bodies(messages[4:])
