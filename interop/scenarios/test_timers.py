"""Messages that are delivered later: delay levels, timers and recall."""

from signal import SIGKILL

import pytest

from harness.clients import GO, JAVA_3_2, JAVA_4_4, JAVA_5, SINCE_4_4
from harness.driver import ClientError
from harness.messages import Message, now_millis, timer
from harness.waiting import eventually

DAY_MILLIS = 86_400_000
# Far looser than the broker's promise, as the clients here compete for the processor.
LATE_MILLIS = 3000


def listening(driver, producer, topic, group):
    """A consumer that is known to be pulling, so that an early message would be seen early."""
    consumer = driver.consumer(topic, group, position="FIRST_OFFSET")
    consumer.expect(producer.send_to_each_queue(topic, "ready"))
    return consumer


def assert_on_time(consumer, producer, delays):
    """Sends each message, and checks it against its own delay in milliseconds."""
    windows = {}
    for message, delay in delays:
        earliest = now_millis() + delay
        producer.send([message])
        windows[message.body] = earliest, now_millis() + delay + LATE_MILLIS
    deliveries = consumer.expect([message for message, _ in delays])
    for delivery in deliveries:
        earliest, latest = windows[delivery.body]
        assert earliest <= delivery.arrived_millis <= latest, delivery.body
    return deliveries


@pytest.mark.clients([JAVA_3_2, JAVA_5, GO])
def test_delay_levels(driver, topic, group):
    producer = driver.producer()
    delays = [
        (Message(topic, f"level-{level}", "tag", ("key",), {"DELAY": str(level)}, 2), millis)
        for level, millis in ((2, 5000), (1, 1000), (0, 0))
    ]

    deliveries = assert_on_time(listening(driver, producer, topic, group), producer, delays)

    assert {(d.topic, d.queue, d.tag, d.keys) for d in deliveries} == {(topic, 2, "tag", ("key",))}


@pytest.mark.settings(messageDelayLevel="1s 1s 2s")
@pytest.mark.clients([JAVA_4_4])
def test_configured_levels_and_one_beyond_the_last(driver, topic, group):
    producer = driver.producer()
    delays = [
        (Message(topic, f"level-{level}", properties={"DELAY": str(level)}), millis)
        for level, millis in ((2, 1000), (3, 2000), (18, 2000))
    ]

    assert_on_time(listening(driver, producer, topic, group), producer, delays)


@pytest.mark.clients(SINCE_4_4)
def test_timers_are_never_early(driver, topic, group):
    producer = driver.producer()
    consumer = listening(driver, producer, topic, group)
    due = now_millis() + 2345
    absolute = [timer(topic, "at", due), timer(topic, "past", due - DAY_MILLIS)]
    producer.send(absolute)
    arrivals = {d.body: d.arrived_millis for d in consumer.expect(absolute)}
    assert arrivals["past"] < due <= arrivals["at"] <= due + LATE_MILLIS

    delays = [
        (Message(topic, "seconds", properties={"TIMER_DELAY_SEC": "2"}), 2000),
        (Message(topic, "millis", properties={"TIMER_DELAY_MS": "1700"}), 1700),
    ]
    assert_on_time(consumer, producer, delays)


@pytest.mark.beyond_rocketmq("RocketMQ stops at 3 days")
def test_timers_of_up_to_400_days_are_accepted(driver, topic, group):
    now = now_millis()
    distant = [timer(topic, f"{days} days", now + days * DAY_MILLIS) for days in (4, 30, 400)]
    soon = timer(topic, "soon", now + 2000)
    driver.producer().send([*distant, soon])

    driver.consumer(topic, group).expect([soon])


def assert_refused(driver, topic, group, timers):
    producer = driver.producer()
    for key, value in timers:
        with pytest.raises(ClientError, match="CODE: 13 "):
            producer.send([Message(topic, f"{key}={value}", properties={key: str(value)}, queue=0)])
    listening(driver, producer, topic, group)


def test_distant_or_malformed_time_is_refused(driver, topic, group):
    timers = [
        ("TIMER_DELAY_MS", 401 * DAY_MILLIS),
        ("TIMER_DELAY_SEC", 401 * 86_400),
        ("TIMER_DELIVER_MS", now_millis() + 401 * DAY_MILLIS),
        ("TIMER_DELIVER_MS", "tomorrow"),
        ("TIMER_DELAY_SEC", "1.5"),
        ("TIMER_DELAY_MS", 2**64),
    ]
    assert_refused(driver, topic, group, timers)


@pytest.mark.beyond_rocketmq("RocketMQ's sum wraps into the past, and it delivers at once")
def test_overflowing_time_is_refused(driver, topic, group):
    timers = [("TIMER_DELAY_SEC", 2**63 - 1), ("TIMER_DELAY_MS", 2**63 - 1)]
    assert_refused(driver, topic, group, timers)


def test_recalled_timer_never_fires(driver, topic, group):
    producer = driver.producer()
    consumer = listening(driver, producer, topic, group)
    due = now_millis() + 3000
    kept = [timer(topic, "same moment", due), timer(topic, "later", due + 1000)]
    receipt, *_ = producer.send([timer(topic, "recalled", due), *kept])

    assert producer.recall(topic, receipt) == receipt.id

    consumer.expect(kept)


@pytest.mark.beyond_rocketmq("RocketMQ repeats timers after some crashes", run=False)
def test_timers_fire_once_across_kills(broker, driver, topic, group):
    producer = driver.producer()
    ready = Message(topic, "ready", queue=0)
    producer.send([ready])
    start = now_millis() + 3000
    [recalled] = producer.send([timer(topic, "recalled", start + 2000)])
    producer.recall(topic, recalled)
    timers = [timer(topic, f"timer-{n}", start + 10 * n) for n in range(300)]
    producer.send(timers)

    for fired in (50, 150):
        assert eventually(lambda n=fired: broker.end_offset(topic, 0) > n, broker.patience)
        broker.stop(SIGKILL)
        broker.start()
    last = timer(topic, "last", max(start + 3000, now_millis()) + 1000)
    driver.producer().send([last])

    driver.consumer(topic, group, position="FIRST_OFFSET").expect([ready, *timers, last])
