"""Where a new group starts to read."""

from datetime import UTC, datetime, timedelta

import pytest

from harness.clients import REPRESENTATIVE
from harness.messages import numbered
from harness.waiting import eventually

pytestmark = pytest.mark.clients(REPRESENTATIVE)

strict = pytest.mark.settings(newTopicPeriodSeconds=0)
young_topics_differ = pytest.mark.beyond_rocketmq(
    "RocketMQ reads a young topic from its start, whatever the policy"
)


def wait_until(moment):
    assert eventually(lambda: datetime.now(UTC) > moment, 5)


def test_last_offset_reads_a_new_topic_from_its_start(driver, topic, group):
    backlog = driver.producer().send_to_each_queue(topic, "backlog")

    driver.consumer(topic, group).expect(backlog)
    driver.consumer(topic, f"{group}-second").expect(backlog)


@young_topics_differ
def test_timestamp_is_exact(driver, topic, group):
    producer = driver.producer()
    producer.send_to_each_queue(topic, "before")
    # Clients give the time in whole seconds.
    boundary = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=2)
    wait_until(boundary)
    after = producer.send_to_each_queue(topic, "after")

    driver.consumer(topic, group, position=boundary).expect(after)


@strict
def test_first_offset_reads_the_backlog(driver, topic, group):
    backlog = driver.producer().send_to_each_queue(topic, "backlog")

    driver.consumer(topic, group, position="FIRST_OFFSET").expect(backlog)


@strict
@young_topics_differ
def test_strict_last_offset_is_the_end_as_of_subscribing(broker, driver, topic, group):
    producer = driver.producer()
    producer.send_to_each_queue(topic, "before")
    consumer = driver.consumer(topic, group)
    broker.await_member(group)

    consumer.expect(producer.send_to_each_queue(topic, "after"))


@strict
def test_queues_added_later_are_read_from_their_start(broker, driver, topic, group):
    consumer = driver.consumer(topic, group)
    broker.await_member(group)
    consumer.stop()
    broker.create_topic(topic, queues=8)
    messages = numbered(topic, "added", 3, queue=7)
    driver.producer().send(messages)

    driver.consumer(topic, group).expect(messages)


@pytest.mark.settings(newTopicPeriodSeconds=1)
@young_topics_differ
def test_topic_stops_being_new_a_period_after_its_first_group(broker, driver, topic, group):
    producer = driver.producer()
    backlog = producer.send_to_each_queue(topic, "backlog")
    driver.consumer(topic, group).expect(backlog)
    wait_until(datetime.now(UTC) + timedelta(seconds=2))

    latecomer = driver.consumer(topic, f"{group}-late")
    broker.await_member(f"{group}-late")

    latecomer.expect(producer.send_to_each_queue(topic, "after"))
