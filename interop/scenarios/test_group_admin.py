"""Moving a group's offsets and pausing it, with the stock admin tool."""

import pytest

from harness.clients import MQADMIN_VERSIONS, SINCE_4_4
from harness.messages import bodies, numbered
from harness.mqadmin import mqadmin
from harness.pop import Popper
from harness.waiting import eventually, fresh_millis

# Java drops its queues, pauses for 10 s, and takes them again at its next rebalance.
RESET_SECONDS = 30


def reset(broker, topic, group, moment, **options):
    arguments = f"resetOffsetByTime -g {group} -t {topic} -s {moment}".split()
    output = mqadmin(broker.namesrv, *arguments, **options)
    assert "Exception" not in output, output


def send_around_a_moment(producer, topic):
    early = producer.send_to_each_queue(topic, "early")
    return early, fresh_millis(), producer.send_to_each_queue(topic, "late")


@pytest.mark.clients(SINCE_4_4)
def test_online_group_is_rewound(broker, driver, topic, group):
    early, moment, late = send_around_a_moment(driver.producer(), topic)
    consumer = driver.consumer(topic, group)
    consumer.expect(early + late)

    reset(broker, topic, group, moment)

    again = consumer.expect_at_least(late, within=broker.patience + RESET_SECONDS)
    assert set(bodies(again)) == set(bodies(late))


@pytest.mark.parametrize("version", MQADMIN_VERSIONS)
def test_offline_group_is_moved_both_ways(broker, driver, topic, group, version):
    _, moment, late = send_around_a_moment(driver.producer(), topic)
    broker.commit(topic, group, 0)

    reset(broker, topic, group, "now", version=version)
    assert eventually(lambda: broker.committed(topic, group) == [2] * 4, broker.patience)
    reset(broker, topic, group, moment, version=version)
    assert eventually(lambda: broker.committed(topic, group) == [1] * 4, broker.patience)

    driver.consumer(topic, group).expect(late, within=broker.patience + RESET_SECONDS)


def test_reset_frees_a_leased_queue(broker, driver, topic, group):
    messages = numbered(topic, "leased", 3, queue=0)
    moment = fresh_millis()
    driver.producer().send(messages)
    popper = Popper(driver, topic, group, ordered=True)
    popper.take(3)
    assert popper.pop() == []

    reset(broker, topic, group, moment)

    assert bodies(popper.take(3)) == bodies(messages)


@pytest.mark.clients(SINCE_4_4)
def test_paused_group_gets_nothing_until_it_is_resumed(broker, driver, topic, group):
    def enable(value):
        options = f"-c DefaultCluster -g {group} -s {value}".split()
        assert "success" in mqadmin(broker.namesrv, "updateSubGroup", *options)

    producer = driver.producer()
    before = producer.send_to_each_queue(topic, "before")
    paused, other = driver.consumer(topic, group), driver.consumer(topic, f"{group}-other")
    paused.expect(before)

    enable("false")
    meanwhile = producer.send_to_each_queue(topic, "meanwhile")
    other.expect(before + meanwhile)
    paused.expect_silence(1)

    enable("true")
    paused.expect(meanwhile)
