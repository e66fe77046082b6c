"""The stock admin tool, and the permissions that it sets."""

import json
import re

import pytest

from harness.clients import MQADMIN_VERSIONS
from harness.driver import ClientError
from harness.messages import Message
from harness.mqadmin import mqadmin

WRITE_ONLY, READ_ONLY, READ_WRITE = 2, 4, 6


def set_permission(broker, topic, permission):
    options = f"-c DefaultCluster -t {topic} -r 4 -w 4 -p {permission}".split()
    mqadmin(broker.namesrv, "updateTopic", *options, version=MQADMIN_VERSIONS[0])
    broker.await_route(topic, perm=permission)


@pytest.mark.parametrize("version", MQADMIN_VERSIONS)
def test_topic_is_created_routed_and_listed(broker, new_topic, version):
    def run(command):
        return mqadmin(broker.namesrv, *command.split(), version=version)

    created = run(f"updateTopic -c DefaultCluster -t {new_topic} -r 6 -w 5")
    assert f"create topic to {broker.host}:10911 success" in created
    broker.await_route(new_topic)

    # The tool prints broker ids as bare keys.
    route = json.loads(re.sub(r"\b0:", '"0":', run(f"topicRoute -t {new_topic}"), count=1))
    [queues], [brokers] = route["queueDatas"], route["brokerDatas"]
    assert (queues["readQueueNums"], queues["writeQueueNums"], queues["perm"]) == (6, 5, READ_WRITE)
    assert (brokers["cluster"], brokers["brokerName"]) == ("DefaultCluster", "broker-a")
    assert brokers["brokerAddrs"] == {"0": f"{broker.host}:10911"}

    assert new_topic in run("topicList").splitlines()


@pytest.mark.parametrize(
    "version",
    [
        "5.5.1",
        pytest.param(
            "4.7.0", marks=pytest.mark.beyond_rocketmq("RocketMQ 5 renamed a figure that 4.x reads")
        ),
    ],
)
def test_cluster_list_shows_the_broker(broker, version):
    output = mqadmin(broker.namesrv, "clusterList", version=version)

    assert "Exception" not in output
    rows = [line.split()[:4] for line in output.splitlines()]
    assert ["DefaultCluster", "broker-a", "0", f"{broker.host}:10911"] in rows


def test_write_only_topic_keeps_messages_until_it_is_readable(broker, driver, topic, group):
    set_permission(broker, topic, WRITE_ONLY)
    messages = driver.producer().send_to_each_queue(topic, "held")
    with pytest.raises(ClientError, match="CODE: 16 "):
        driver.pull(topic, group, queue=0, offset=0)

    set_permission(broker, topic, READ_WRITE)
    driver.consumer(topic, group).expect(messages)


def test_read_only_topic_is_read_but_has_no_route_for_sends(broker, driver, topic, group):
    messages = driver.producer().send_to_each_queue(topic, "earlier")
    set_permission(broker, topic, READ_ONLY)

    with pytest.raises(ClientError, match="No route info"):
        driver.producer().send([Message(topic, "refused")])
    driver.consumer(topic, group).expect(messages)


@pytest.mark.beyond_rocketmq("RocketMQ leaves a topic's write permission to the route")
def test_read_only_topic_refuses_a_producer_with_an_older_route(broker, driver, topic):
    producer = driver.producer()
    producer.send_to_each_queue(topic, "earlier")
    set_permission(broker, topic, READ_ONLY)

    with pytest.raises(ClientError, match="CODE: 16 "):
        producer.send([Message(topic, "refused", queue=0)])


@pytest.mark.beyond_rocketmq("RocketMQ logs no explanation", run=False)
def test_log_explains_no_route_info_for_a_read_only_topic(broker, driver, topic):
    set_permission(broker, topic, READ_ONLY)
    with pytest.raises(ClientError, match="No route info"):
        driver.producer().send([Message(topic, "refused")])

    broker.await_log(topic, "No route info")
