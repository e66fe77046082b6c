"""The ways to send, and what a consumer then sees."""

import pytest

from harness.clients import DIRECT, EVERY, JAVA_3_2, JAVA_3_5, JAVA_4_3, JAVA_5, REPRESENTATIVE
from harness.messages import Message, numbered


def places(records):
    return [(record.queue, record.offset) for record in records]


@pytest.mark.clients(EVERY)
def test_message_arrives_with_its_tag_keys_properties_and_text(driver, topic, group):
    properties = {"region": "华东", "amount": "12.50"}
    message = Message(topic, "你好，世界 🚀", "已付款", ("order-1", "订单二"), properties)
    driver.producer().send([message])

    [delivery] = driver.consumer(topic, group).expect([message])

    assert (delivery.topic, delivery.tag, delivery.keys) == (topic, message.tag, message.keys)
    assert properties.items() <= delivery.properties.items()


@pytest.mark.clients(DIRECT)
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_receipts_say_where_messages_are(driver, topic, group, mode):
    messages = numbered(topic, mode, 40)
    receipts = driver.producer().send(messages, mode)

    by_body = {d.body: d for d in driver.consumer(topic, group).expect(messages)}

    deliveries = [by_body[message.body] for message in messages]
    assert places(deliveries) == places(receipts)
    assert [d.id for d in deliveries] == [r.id for r in receipts]
    assert len({r.id for r in receipts}) == len(messages)


@pytest.mark.clients(DIRECT)
def test_oneway_sends_are_kept_when_the_producer_exits_at_once(driver, launch, topic, group):
    messages = numbered(topic, "oneway", 100)
    driver.producer().send(messages, "oneway")
    driver.exit()

    launch(JAVA_5).consumer(topic, group).expect(messages)


@pytest.mark.clients([client for client in DIRECT if client not in (JAVA_3_2, JAVA_3_5)])
def test_batch_becomes_consecutive_messages_in_one_queue(driver, topic, group):
    batch = [Message(topic, f"item-{n}", f"tag-{n}", (f"key-{n}",)) for n in range(10)]
    [receipt] = driver.producer().send(batch, "batch")

    deliveries = driver.consumer(topic, group).expect(batch)

    assert places(deliveries) == [(receipt.queue, receipt.offset + n) for n in range(10)]
    assert [(d.body, d.tag, d.keys) for d in deliveries] == [(m.body, m.tag, m.keys) for m in batch]


@pytest.mark.clients(EVERY)
@pytest.mark.beyond_rocketmq("RocketMQ 5 lacks the template topic 4.3.0 asks for", only=[JAVA_4_3])
def test_first_send_creates_a_topic_with_four_queues(broker, driver, new_topic, group):
    messages = numbered(new_topic, "first", 8)
    driver.producer().send(messages)

    broker.await_route(new_topic, readQueueNums=4, writeQueueNums=4, perm=6)
    driver.consumer(new_topic, group).expect(messages)


def test_every_lineage_reads_what_the_others_send(launch, topic, group):
    drivers = [launch(client) for client in REPRESENTATIVE]
    # Long enough to be compressed.
    messages = [Message(topic, f"{client.name} 你好 " * 1000) for client in REPRESENTATIVE]
    for driver, message in zip(drivers, messages, strict=True):
        driver.producer().send([message])

    for number, driver in enumerate(drivers):
        driver.consumer(topic, f"{group}-{number}").expect(messages)
