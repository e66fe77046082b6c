"""Consumers do not sit out their half-minute timers."""

import time
from signal import SIGKILL

import pytest

from harness.clients import EVERY, GO, JAVA_3_2, JAVA_3_5
from harness.messages import numbered

pytestmark = pytest.mark.clients(EVERY)

PROMISED_SECONDS = 3
# These keep waiting on a dead connection's pulls. No broker hears from them until they next commit
# offsets, which is every 5 s but first after 10 s.
SILENT_SECONDS = {JAVA_3_2: 10, JAVA_3_5: 10, GO: 10}


@pytest.mark.beyond_rocketmq("Java waits for its next rebalance, and Go fails to start")
def test_consumer_started_before_its_topic(driver, new_topic, group):
    producer = driver.producer()
    consumer = driver.consumer(new_topic, group)
    # Long enough for the rebalances of its start-up to be over.
    consumer.expect_silence(3)

    first = numbered(new_topic, "first", 1)
    producer.send(first)

    consumer.expect(first, within=PROMISED_SECONDS)


@pytest.mark.beyond_rocketmq("RocketMQ's own slow restart hides the wait", run=False)
def test_consumer_resumes_after_the_broker_is_killed(broker, client, driver, topic, group):
    producer = driver.producer()
    # Spring cannot choose a queue, but every client takes them in turn.
    before, after = numbered(topic, "before", 4), numbered(topic, "after", 4)
    producer.send(before)
    consumer = driver.consumer(topic, group)
    consumer.expect(before)
    consumer.expect_silence(1)

    broker.stop(SIGKILL)
    # Clients pause for 3 s after a failed pull, so no broker could keep the promise after an
    # outage of no length.
    time.sleep(1)
    broker.start()
    producer.send(after)

    consumer.expect_at_least(after, within=PROMISED_SECONDS + SILENT_SECONDS.get(client, 0))
