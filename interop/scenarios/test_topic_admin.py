"""Resizing and deleting topics."""

import pytest

from harness.messages import Message, now_millis, numbered, timer
from harness.mqadmin import mqadmin


def recreate(broker, topic):
    output = mqadmin(broker.namesrv, "deleteTopic", "-c", "DefaultCluster", "-t", topic)
    assert f"delete topic [{topic}] from NameServer success" in output, output
    assert broker.route(topic) == {}
    broker.create_topic(topic)


def test_running_consumer_follows_a_growing_topic(broker, driver, topic, group):
    consumer = driver.consumer(topic, group, position="FIRST_OFFSET", brisk=True)
    consumer.expect(driver.producer().send_to_each_queue(topic, "before"))

    broker.create_topic(topic, queues=8)
    after = numbered(topic, "after", 8)
    receipts = driver.producer().send(after)

    assert {receipt.queue for receipt in receipts} == set(range(8))
    # The new route takes effect at the client's next rebalance.
    consumer.expect(after, within=broker.patience + 20)


def test_queues_keep_their_messages_while_the_topic_is_shrunk(broker, driver, topic, group):
    before = driver.producer().send_to_each_queue(topic, "before")

    broker.create_topic(topic, queues=2)
    shrunk = numbered(topic, "shrunk", 4)
    assert {receipt.queue for receipt in driver.producer().send(shrunk)} == {0, 1}
    consumer = driver.consumer(topic, group, position="FIRST_OFFSET")
    consumer.expect(before[:2] + shrunk)

    broker.create_topic(topic, queues=4)
    driver.consumer(topic, f"{group}-later", position="FIRST_OFFSET").expect(before + shrunk)


def test_recreated_topic_has_no_messages_or_offsets(broker, driver, topic, group):
    producer = driver.producer()
    for n in range(3):
        producer.send_to_each_queue(topic, f"old-{n}")
    broker.commit(topic, group, 2)

    recreate(broker, topic)

    assert broker.committed(topic, group) == [0] * 4
    fresh = producer.send_to_each_queue(topic, "fresh")
    deliveries = driver.consumer(topic, group, position="FIRST_OFFSET").expect(fresh)
    assert {d.offset for d in deliveries} == {0}


@pytest.mark.beyond_rocketmq("RocketMQ delivers the old timers to the new topic")
def test_recreated_topic_has_no_timers(broker, driver, topic, group):
    producer = driver.producer()
    producer.send([Message(topic, "route")])
    due = now_millis() + 8000
    producer.send([timer(topic, "old", due)])

    recreate(broker, topic)

    fresh = timer(topic, "fresh", due + 1000)
    producer.send([fresh])
    driver.consumer(topic, group, position="FIRST_OFFSET").expect([fresh])
