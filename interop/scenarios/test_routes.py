"""Finding a topic: name server lists, and brokers that create nothing on their own."""

import socket

import pytest

from harness.clients import GO, JAVA_3_2, JAVA_4_4, JAVA_4_9, JAVA_5, REPRESENTATIVE
from harness.driver import ClientError
from harness.messages import Message

no_new_topics = pytest.mark.settings(autoCreateTopicEnable="false")


@pytest.fixture
def dead_addresses():
    # Bound but not listening: connections are refused, and nothing else can take the ports.
    with socket.socket() as first, socket.socket() as second:
        first.bind(("127.0.0.1", 0))
        second.bind(("127.0.0.1", 0))
        yield [f"127.0.0.1:{dead.getsockname()[1]}" for dead in (first, second)]


# 5.5.1 is left out: it fails the call on which it meets a dead entry, without reaching any server.
@pytest.mark.clients([JAVA_3_2, JAVA_4_4, JAVA_4_9, GO])
def test_name_server_list_with_dead_entries(broker, driver, topic, group, dead_addresses):
    namesrv = ";".join([dead_addresses[0], broker.namesrv, dead_addresses[1]])
    messages = driver.producer(namesrv=namesrv).send_to_each_queue(topic, "found")

    driver.consumer(topic, group, namesrv=namesrv).expect(messages)


@no_new_topics
@pytest.mark.clients(REPRESENTATIVE)
def test_missing_topic_has_no_route_until_it_is_created(broker, client, driver, new_topic, group):
    message = Message(new_topic, "hello")
    error = "route info not found" if client is GO else "No route info"
    with pytest.raises(ClientError, match=error):
        driver.producer().send([message])
    assert broker.route(new_topic) == {}

    broker.create_topic(new_topic)
    driver.producer().send([message])
    driver.consumer(new_topic, group).expect([message])


@no_new_topics
def test_broker_refuses_a_missing_topic(driver, topic, new_topic):
    producer = driver.producer()
    # This teaches the producer the broker's address, so it needs no route for the next send.
    producer.send([Message(topic, "known")])

    with pytest.raises(ClientError, match="CODE: 17 "):
        producer.send([Message(new_topic, "unknown", queue=0)])


@no_new_topics
@pytest.mark.beyond_rocketmq("RocketMQ logs no explanation", run=False)
def test_log_explains_no_route_info(broker, driver, new_topic):
    with pytest.raises(ClientError, match="No route info"):
        driver.producer().send([Message(new_topic, "hello")])

    broker.await_log(new_topic, "No route info")


@pytest.mark.settings(autoCreateSubscriptionGroup="false")
@pytest.mark.clients([JAVA_4_4, JAVA_5])
def test_broker_refuses_a_missing_group(driver, topic, group):
    driver.producer().send([Message(topic, "hello", queue=0)])

    with pytest.raises(ClientError, match="CODE: 26 "):
        driver.pull(topic, group, queue=0, offset=0)


@pytest.mark.settings(defaultTopicQueueNums=2)
def test_broker_caps_the_queues_of_a_new_topic(broker, driver, new_topic):
    driver.producer().send([Message(new_topic, "hello")])

    broker.await_route(new_topic, readQueueNums=2, writeQueueNums=2)
