"""Subscriptions, long polling, batches and broadcasting."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from harness.clients import EVERY, GO, JAVA_4_4, JAVA_5, REPRESENTATIVE
from harness.messages import Message, numbered


@pytest.mark.clients(EVERY)
@pytest.mark.beyond_rocketmq("RocketMQ and Go hash a Chinese tag differently", only=[GO])
def test_tag_expression_selects_messages(driver, topic, group):
    # Four of each, so that every queue ends with a wanted message.
    def tagged(*tags):
        return [Message(topic, f"{tag}-{n}", tag) for tag in tags for n in range(4)]

    wanted = tagged("a", "b", "丙")
    driver.producer().send(tagged("other", None, "ab") + wanted)

    driver.consumer(topic, group, expression="a || b || 丙").expect(wanted)


@pytest.mark.clients(REPRESENTATIVE)
def test_match_is_found_behind_a_long_run_of_other_tags(driver, topic, group):
    wanted = Message(topic, "wanted", "wanted", queue=0)
    driver.producer().send([*numbered(topic, "other", 1000, queue=0), wanted])

    driver.consumer(topic, group, expression="wanted").expect([wanted])


@pytest.mark.clients([JAVA_4_4, JAVA_5])
def test_pull_is_held_until_a_message_arrives(driver, topic, group):
    producer = driver.producer()
    with ThreadPoolExecutor() as background:
        pull = background.submit(driver.pull, topic, group, queue=0, offset=0)
        assert not wait([pull], timeout=3).done

        producer.send([Message(topic, "awaited", queue=0)])

        assert [delivery.body for delivery in pull.result(timeout=3)] == ["awaited"]


def test_idle_consumer_is_prompt_after_its_polls_expire(driver, topic, group):
    producer = driver.producer()
    consumer = driver.consumer(topic, group)
    # The client asks for a hold of 15 s.
    consumer.expect_silence(17)

    consumer.expect(producer.send_to_each_queue(topic, "late"), within=2)


@pytest.mark.clients(REPRESENTATIVE)
def test_backlog_is_consumed_in_batches_and_in_order(driver, topic, group):
    messages = numbered(topic, "backlog", 100, queue=0)
    driver.producer().send(messages)

    deliveries = driver.consumer(topic, group, batch_size=8).expect(messages)

    assert max(delivery.batch_size for delivery in deliveries) == 8
    assert [delivery.offset for delivery in deliveries] == list(range(100))


@pytest.mark.clients(REPRESENTATIVE)
def test_every_broadcasting_member_gets_every_message(driver, topic, group):
    members = [
        driver.consumer(topic, group, broadcast=True, position="FIRST_OFFSET") for _ in range(2)
    ]
    messages = numbered(topic, "news", 12)
    driver.producer().send(messages)

    for member in members:
        member.expect(messages)
