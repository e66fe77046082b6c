"""A dead letter says where it came from and why it is there."""

import pytest

from harness.clients import JAVA_4_4, JAVA_5, SINCE_4_4
from harness.dead_letters import dead_letter_topic, read_dead_letters
from harness.messages import Message
from harness.pop import Popper
from harness.waiting import eventually

ALWAYS = 1000

pytestmark = pytest.mark.settings(messageDelayLevel="1s 1s 2s")
no_history = pytest.mark.beyond_rocketmq("RocketMQ's dead letters have no history")


def assert_history(dead, deliveries, reason):
    history = {
        "DLQ_ORIGIN_TOPIC": deliveries[0].topic,
        "DLQ_ORIGIN_MESSAGE_ID": deliveries[0].id,
        "DLQ_ATTEMPTS": str(len(deliveries)),
        "DLQ_REASON": reason,
    }
    assert {key: dead.properties.get(key) for key in history} == history


@no_history
@pytest.mark.clients(SINCE_4_4)
def test_refused_message(driver, topic, group):
    message = Message(topic, "poison")
    driver.producer().send([message])
    consumer = driver.consumer(topic, group, failures=ALWAYS, max_reconsume_times=1)

    [dead] = read_dead_letters(driver, group).expect([message])

    assert_history(dead, consumer.expect([message] * 2), "refused")
    assert dead.properties["DLQ_LAST_CLIENT"].endswith(f"@{consumer.name}")


@no_history
@pytest.mark.clients([JAVA_4_4, JAVA_5])
def test_message_that_an_ordered_consumer_gave_up(driver, topic, group):
    message = Message(topic, "poison")
    driver.producer().send([message])
    consumer = driver.consumer(topic, group, ordered=True, failures=ALWAYS, max_reconsume_times=2)

    [dead] = read_dead_letters(driver, group).expect([message])

    assert_history(dead, consumer.expect([message] * 3), "refused")
    assert dead.properties["DLQ_LAST_CLIENT"].endswith(f"@{consumer.name}")


@pytest.mark.beyond_rocketmq("RocketMQ leaves the limit of POP retries to the client")
def test_popped_message_that_was_never_acknowledged(broker, driver, topic, group):
    broker.create_group(group, retryMaxTimes=2)
    message = Message(topic, "forgotten")
    driver.producer().send([message])
    popper = Popper(driver, topic, group)
    deliveries = popper.take(3, invisible_millis=1000)

    def given_up():
        assert popper.pop() == []
        return broker.route(dead_letter_topic(group))

    assert eventually(given_up, broker.patience)

    [dead] = read_dead_letters(driver, group).expect([message])
    assert_history(dead, deliveries, "timed-out")
