"""Mistakes that cost RocketMQ's users messages in silence."""

import pytest

from harness.clients import JAVA_4_4, JAVA_5, SINCE_4_4
from harness.dead_letters import dead_letter_topic, read_dead_letters
from harness.driver import unique
from harness.findings import assert_no_finding, await_cleared, await_finding
from harness.messages import QUEUES, Message, bodies
from harness.waiting import eventually

no_findings = pytest.mark.beyond_rocketmq("RocketMQ logs no warning")
# A client that was refused a lock may not ask again until its next rebalance.
REBALANCE_SECONDS = 20


def tagged(topic, tags, each):
    """Fills every queue with `each` messages of the first tag, then of the next."""
    return [
        Message(topic, f"{tag}-{queue}-{n}", tag, queue=queue)
        for queue in range(QUEUES)
        for tag in tags
        for n in range(each)
    ]


@pytest.mark.clients(SINCE_4_4)
@pytest.mark.beyond_rocketmq("RocketMQ skips most of the messages")
def test_mixed_filters_skip_nothing(broker, driver, topic, group):
    members = [driver.consumer(topic, group, expression=tag) for tag in "ab"]
    broker.await_member(group, count=2)
    messages = tagged(topic, "ab", 5)
    receipts = driver.producer().send(messages)

    dead = read_dead_letters(driver, group)

    def skipped():
        seen = (d for reader in (*members, dead) for d in reader.deliveries)
        return set(bodies(messages)) - set(bodies(seen))

    assert eventually(lambda: not skipped(), broker.patience), skipped()
    ids = {message.body: receipt.id for message, receipt in zip(messages, receipts, strict=True)}
    for letter in dead.deliveries:
        assert letter.properties["DLQ_REASON"] == "filter-mismatch"
        assert letter.properties["DLQ_ORIGIN_TOPIC"] == topic
        assert letter.properties["DLQ_ORIGIN_MESSAGE_ID"] == ids[letter.body]
    await_finding(broker, "mixed-filters", group, *(member.name for member in members))

    members[0].stop()
    await_cleared(broker, "mixed-filters")


@pytest.mark.clients([JAVA_4_4, JAVA_5])
@pytest.mark.beyond_rocketmq("RocketMQ moves past the messages that only the newcomer wants")
def test_ordered_queues_wait_until_the_filters_agree(broker, driver, topic, group):
    old = driver.consumer(topic, group, expression="a", ordered=True)
    new = driver.consumer(topic, group, expression="a || b", ordered=True)
    broker.await_member(group, count=2)
    messages = tagged(topic, "ba", 2)
    driver.producer().send(messages)
    # Longer than a 4.x client takes to start on a locked queue.
    old.expect_silence(5)

    old.stop()

    deliveries = new.expect(messages, within=broker.patience + REBALANCE_SECONDS)
    assert bodies(sorted(deliveries, key=lambda d: d.queue)) == bodies(messages)
    assert broker.route(dead_letter_topic(group)) == {}


@pytest.mark.beyond_rocketmq("RocketMQ applies one member's filter to all")
def test_broadcasting_members_may_differ(broker, driver, topic, group):
    members = {
        tag: driver.consumer(topic, group, expression=tag, broadcast=True, position="FIRST_OFFSET")
        for tag in "ab"
    }
    broker.await_member(group, count=2)
    driver.producer().send(tagged(topic, "ab", 2))

    for tag, member in members.items():
        member.expect(tagged(topic, tag, 2))
    assert_no_finding(driver, topic, group)
    assert broker.route(dead_letter_topic(group)) == {}


@no_findings
@pytest.mark.clients(SINCE_4_4)
def test_mixed_topics_are_reported(broker, driver, topic, new_topic, group):
    broker.create_topic(new_topic)
    members = [driver.consumer(name, group) for name in (topic, new_topic)]
    await_finding(broker, "mixed-topics", group, *(member.name for member in members))

    members[1].stop()

    await_cleared(broker, "mixed-topics")


@no_findings
@pytest.mark.clients(SINCE_4_4)
def test_twins_are_reported(broker, launch, client, topic, group):
    instance = unique("twin")
    twins = [launch(client), launch(client)]
    for twin in twins:
        twin.consumer(topic, group, instance=instance)
    await_finding(broker, "twin-client-id", group, instance)

    twins[0].kill()

    await_cleared(broker, "twin-client-id")


@no_findings
@pytest.mark.clients([JAVA_4_4, JAVA_5])
def test_client_that_comes_back_is_no_twin(launch, client, topic, group):
    first, second = launch(client), launch(client)
    producer = second.producer()
    instance = unique("pod")
    before = producer.send_to_each_queue(topic, "before")
    first.consumer(topic, group, instance=instance).expect(before)
    first.kill()

    successor = second.consumer(topic, group, instance=instance)

    successor.expect_at_least(producer.send_to_each_queue(topic, "after"))
    assert_no_finding(second, topic, group)
