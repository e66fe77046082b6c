"""POP: the broker leases messages, and takes them back unless they are acknowledged."""

from concurrent.futures import ThreadPoolExecutor, wait
from signal import SIGKILL

import pytest

from harness.messages import Message, bodies, now_millis, numbered
from harness.mqadmin import mqadmin
from harness.pop import Popper, handle

LEASE_MILLIS = 3000


def assert_nothing_returns(popper):
    assert popper.pop(wait_millis=LEASE_MILLIS + 500) == []


def test_only_unacknowledged_messages_return(driver, topic, group):
    popper = Popper(driver, topic, group)
    messages = numbered(topic, "job", 12)
    driver.producer().send(messages)
    popped_at = now_millis()
    leased = popper.take(12, invisible_millis=LEASE_MILLIS)
    assert sorted(bodies(leased)) == sorted(bodies(messages))

    popper.ack(handle(leased[1]))
    popper.ack_batch(leased[3:11])

    forgotten = [leased[0], leased[2], leased[11]]
    returned = popper.take(3, invisible_millis=LEASE_MILLIS)
    assert sorted((d.body, d.id) for d in returned) == sorted((d.body, d.id) for d in forgotten)
    assert {(d.topic, d.reconsume_times) for d in returned} == {(topic, 1)}
    assert min(d.arrived_millis for d in returned) >= popped_at + LEASE_MILLIS
    popper.ack(handle(returned[0]))
    popper.ack_batch(returned[1:])
    assert_nothing_returns(popper)


def test_invisible_time_is_shortened_and_extended(driver, topic, group):
    popper = Popper(driver, topic, group)
    producer = driver.producer()
    producer.send(numbered(topic, "extended", 2, queue=0))
    done, late = popper.take(2, invisible_millis=LEASE_MILLIS)
    changed_at = now_millis()
    renewed = popper.change_invisible_time(handle(done), 2 * LEASE_MILLIS)
    popper.change_invisible_time(handle(late), 2 * LEASE_MILLIS)
    popper.ack(renewed)

    [returned] = popper.take(1)
    assert returned.body == late.body
    assert returned.arrived_millis >= changed_at + 2 * LEASE_MILLIS

    popper.change_invisible_time(handle(returned), 1000)
    assert [(d.body, d.reconsume_times) for d in popper.take(1)] == [(late.body, 2)]


def test_held_pop_wakes_for_a_match(driver, topic, group):
    popper = Popper(driver, topic, group, expression="amount > 10", sql=True)
    producer = driver.producer()
    with ThreadPoolExecutor() as background:
        held = background.submit(popper.pop, wait_millis=15_000)
        assert not wait([held], timeout=1.5).done

        producer.send([Message(topic, "large", properties={"amount": "50"})])

        assert bodies(held.result(timeout=3)) == ["large"]

    producer.send([Message(topic, n, properties={"amount": n}, queue=0) for n in ("5", "11")])
    assert bodies(popper.take(1)) == ["11"]


def test_ordered_pop_blocks_its_queue_until_the_ack(driver, topic, group):
    popper = Popper(driver, topic, group, ordered=True)
    driver.producer().send(numbered(topic, "step", 3, queue=0))

    [first] = popper.take(1, limit=1, invisible_millis=LEASE_MILLIS)
    [again] = popper.take(1, limit=1)
    assert [(d.body, d.reconsume_times) for d in (first, again)] == [("step-0", 0), ("step-0", 1)]
    assert again.arrived_millis - first.arrived_millis > LEASE_MILLIS / 2
    assert popper.pop() == []

    popper.ack(handle(again))

    assert bodies(popper.take(2)) == ["step-1", "step-2"]


@pytest.mark.beyond_rocketmq("RocketMQ repeats popped messages after some crashes", run=False)
def test_leases_and_acks_survive_a_kill(broker, driver, topic, group):
    popper = Popper(driver, topic, group)
    driver.producer().send(numbered(topic, "job", 20))
    leased = popper.take(20, invisible_millis=2 * LEASE_MILLIS)
    popper.ack_batch(leased[0:10:2])
    for delivery in leased[10::2]:
        popper.ack(handle(delivery))

    broker.stop(SIGKILL)
    broker.start()

    popper = Popper(driver, topic, group)
    assert sorted(bodies(popper.take(10))) == sorted(bodies(leased[1::2]))
    assert_nothing_returns(popper)


def test_priority_topic_yields_its_most_urgent_message_first(broker, driver, new_topic, group):
    options = f"-c DefaultCluster -t {new_topic} -r 8 -w 8 -a +message.type=PRIORITY"
    mqadmin(broker.namesrv, "updateTopic", *options.split())
    broker.await_route(new_topic, readQueueNums=8)
    levels = ["1", "5", "0", "7", "3", "50"]
    messages = [Message(new_topic, n, properties={"_SYS_MSG_PRIORITY_": n}) for n in levels]
    driver.producer().send(messages)
    popper = Popper(driver, new_topic, group)

    # 50 counts as the highest level that the topic has.
    assert bodies(popper.take(6, limit=1)) == ["7", "50", "5", "3", "1", "0"]
