"""Ordered consumers: one member to a queue, and one message at a time."""

import json
from itertools import count
from signal import SIGKILL

import pytest

from harness.clients import REPRESENTATIVE, SINCE_4_4
from harness.messages import QUEUES, bodies, numbered
from harness.waiting import eventually

LOCK_BATCH_MQ = 41
# A client that was refused a lock may not ask again until its next rebalance. One that gives up a
# queue in mid-backlog keeps the lock for as long again.
HAND_OVER_SECONDS = 40


def in_each_queue(topic, label, each):
    return [m for queue in range(QUEUES) for m in numbered(topic, f"{label}-{queue}", each, queue)]


def assert_in_order(deliveries):
    """Messages may come again, as commits lag, but none may overtake an earlier one."""
    for queue in range(QUEUES):
        offsets = list(dict.fromkeys(d.offset for d in deliveries if d.queue == queue))
        assert offsets == list(range(len(offsets))), f"queue {queue}"


@pytest.mark.clients(REPRESENTATIVE)
def test_failed_message_is_retried_in_place(driver, topic, group):
    messages = in_each_queue(topic, "step", 5)
    driver.producer().send(messages)

    deliveries = driver.consumer(topic, group, ordered=True, failures=2).expect(messages * 3)

    for queue in range(QUEUES):
        thrice = [m.body for m in messages if m.queue == queue for _ in range(3)]
        assert bodies(d for d in deliveries if d.queue == queue) == thrice


@pytest.mark.clients(SINCE_4_4)
def test_queues_are_locked_against_others_until_their_owner_stops(broker, driver, topic, group):
    def granted(group):
        queues = [{"topic": topic, "brokerName": "broker-a", "queueId": q} for q in range(QUEUES)]
        wish = {"consumerGroup": group, "clientId": "127.0.0.1@rival", "mqSet": queues}
        return len(json.loads(broker.request(LOCK_BATCH_MQ, wish).body)["lockOKMQSet"])

    messages = driver.producer().send_to_each_queue(topic, "owned")
    owner = driver.consumer(topic, group, ordered=True)
    owner.expect(messages)
    assert granted(group) == 0
    assert granted(f"{group}-other") == QUEUES

    owner.stop()

    assert eventually(lambda: granted(group) == QUEUES, 5)


@pytest.mark.clients(SINCE_4_4)
def test_queues_are_handed_over_in_order(broker, driver, topic, group):
    producer = driver.producer()
    patience = broker.patience + HAND_OVER_SECONDS
    rounds = count()
    sent = []

    def deliveries():
        both = (d for member in members for d in member.deliveries)
        return sorted(both, key=lambda d: (d.arrived_millis, d.offset))

    def send():
        messages = in_each_queue(topic, f"round-{next(rounds)}", 3)
        producer.send(messages)
        sent.extend(messages)

    def catch_up():
        assert eventually(lambda: set(bodies(deliveries())) == set(bodies(sent)), patience)

    def newcomer_has_its_share():
        send()
        catch_up()
        return len({d.queue for d in members[1].deliveries}) == QUEUES / 2

    def join():
        return driver.consumer(topic, group, ordered=True, position="FIRST_OFFSET")

    members = [join()]
    send()
    catch_up()
    members.append(join())
    assert eventually(newcomer_has_its_share, patience)

    send()
    members[0].stop()
    send()
    catch_up()

    assert_in_order(deliveries())


@pytest.mark.clients(SINCE_4_4)
def test_order_is_kept_across_a_kill(broker, driver, launch, client, topic, group):
    before, after = in_each_queue(topic, "before", 30), in_each_queue(topic, "after", 3)
    driver.producer().send(before)
    # The failures slow it down, so that the kill comes in mid-backlog.
    consumer = driver.consumer(topic, group, ordered=True, failures=1)
    consumer.expect_at_least(before[:1])

    broker.stop(SIGKILL)
    broker.start()
    launch(client).producer().send(after)

    wanted = set(bodies(before + after))
    patience = broker.patience + HAND_OVER_SECONDS
    assert eventually(lambda: set(bodies(consumer.deliveries)) == wanted, patience)
    assert_in_order(consumer.deliveries)
