"""Large and compressed bodies."""

import secrets

import pytest

from harness.clients import DIRECT, REPRESENTATIVE
from harness.driver import ClientError
from harness.messages import Message

MIB = 1 << 20


@pytest.mark.clients(DIRECT)
def test_compressed_body_is_stored_as_sent(driver, topic, group):
    message = Message(topic, "压缩 " * 10_000)
    driver.producer().send([message])

    [delivery] = driver.consumer(topic, group).expect([message])

    assert delivery.stored_bytes < 4096


@pytest.mark.clients(REPRESENTATIVE)
def test_bodies_of_four_mebibytes(driver, topic, group):
    # Several in one queue, because together they exceed the frame that a client accepts.
    messages = [Message(topic, secrets.token_hex(2 * MIB), queue=0) for _ in range(5)]
    producer = driver.producer(compress=False)
    for message in messages:
        producer.send([message])

    deliveries = driver.consumer(topic, group).expect(messages)

    assert min(delivery.stored_bytes for delivery in deliveries) > 4 * MIB


@pytest.mark.settings(maxMessageSize=2048)
def test_body_over_the_brokers_limit_is_refused(driver, topic, group):
    producer = driver.producer(compress=False)
    with pytest.raises(ClientError, match="CODE: 13 "):
        producer.send([Message(topic, "x" * 3000, queue=0)])

    small = Message(topic, "small", queue=0)
    producer.send([small])
    driver.consumer(topic, group).expect([small])
