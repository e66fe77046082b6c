"""Push consumers that leave it to the broker to assign queues, for pulls or for POP."""

from itertools import count

from harness.messages import Message, bodies, numbered
from harness.mqadmin import mqadmin
from harness.waiting import eventually

# The client's own choice for a first retry.
POP_RETRY_SECONDS = 10


def switch_to_pop(broker, topic, group):
    options = f"-c DefaultCluster -t {topic} -g {group} -m POP -q 8"
    assert "success" in mqadmin(broker.namesrv, "setConsumeMode", *options.split())


def two_members(driver, topic, group):
    options = {"broker_assigns": True, "position": "FIRST_OFFSET"}
    return [driver.consumer(topic, group, **options) for _ in range(2)]


def test_broker_divides_queues_among_pulling_members(broker, driver, topic, group):
    producer = driver.producer()
    members = two_members(driver, topic, group)
    rounds = count()

    def shares():
        sent = set(bodies(producer.send_to_each_queue(topic, f"round-{next(rounds)}")))

        def received():
            return [sent.intersection(bodies(member.deliveries)) for member in members]

        assert eventually(lambda: set().union(*received()) == sent, broker.patience)
        return [len(share) for share in received()]

    assert eventually(lambda: shares() == [2, 2], broker.patience)
    assert not any("POP_CK" in d.properties for member in members for d in member.deliveries)


def test_popping_members_get_each_message_once(broker, driver, topic, group):
    switch_to_pop(broker, topic, group)
    members = two_members(driver, topic, group)
    messages = numbered(topic, "job", 100)
    driver.producer().send(messages)

    def deliveries():
        return [d for member in members for d in member.deliveries]

    eventually(lambda: len(deliveries()) >= len(messages), broker.patience)
    assert sorted(bodies(deliveries())) == sorted(bodies(messages))
    assert all("POP_CK" in d.properties for d in deliveries())
    assert eventually(lambda: broker.committed(topic, group) == [25] * 4, broker.patience)


def test_popping_member_gets_a_failed_message_again(broker, driver, topic, group):
    switch_to_pop(broker, topic, group)
    message = Message(topic, "flaky", "tag")
    driver.producer().send([message])
    options = {"expression": "tag", "position": "FIRST_OFFSET", "failures": 1}
    consumer = driver.consumer(topic, group, broker_assigns=True, **options)

    first, second = consumer.expect([message] * 2, within=broker.patience + POP_RETRY_SECONDS)

    assert (second.topic, second.id, second.reconsume_times) == (topic, first.id, 1)
    assert second.arrived_millis - first.arrived_millis > POP_RETRY_SECONDS * 900
