"""What clients see when messages expire, the disk is full, or a repair has left a hole."""

import shutil
from signal import SIGKILL, SIGTERM

import pytest

from harness.clients import JAVA_5, REPRESENTATIVE
from harness.driver import ClientError, unique
from harness.lite_pull import LiteConsumer
from harness.messages import Message, bodies, numbered
from harness.mqadmin import mqadmin
from harness.pop import Popper
from harness.waiting import eventually

pytestmark = pytest.mark.beyond_rocketmq("RocketMQ deletes whole files, at 4 a.m.", run=False)

# Two sweeps, and some slack.
SWEEP_SECONDS = 40


def await_start(broker, topic, offset):
    reached = eventually(lambda: broker.start_offset(topic, 0) >= offset, SWEEP_SECONDS)
    assert reached, f"the queue starts at {broker.start_offset(topic, 0)}, expected {offset}"


@pytest.mark.settings(fileReservedTime="1s")
def test_old_messages_go_unless_a_group_is_still_to_read_them(broker, launch, topic, group):
    drivers = [launch(client) for client in REPRESENTATIVE]
    producer = drivers[0].producer()
    broker.commit(topic, group, 0)
    messages = numbered(topic, "old", 10, queue=0)
    producer.send(messages)
    broker.commit(topic, group, 6, queues=[0])

    await_start(broker, topic, 6)
    assert broker.start_offset(topic, 0) == 6
    for driver in drivers:
        driver.consumer(topic, unique("late"), position="FIRST_OFFSET").expect(messages[6:])
    drivers[-1].consumer(topic, group).expect(messages[6:])
    assert not broker.logged("deleted", topic)


def test_size_limit_overtakes_a_group_and_says_so(broker, driver, topic, group):
    options = f"-c DefaultCluster -t {topic} -r 4 -w 4 -a +retention.bytes=10KiB".split()
    assert "success" in mqadmin(broker.namesrv, "updateTopic", *options)
    broker.commit(topic, group, 0)
    # Four of these fit, and five do not.
    messages = [Message(topic, f"{n}".ljust(2000), queue=0) for n in range(10)]
    driver.producer().send(messages)

    await_start(broker, topic, 6)
    broker.await_log(f"deleted 6 messages of topic {topic} that group {group} had not read")
    # The client waits 10 s before it takes up a queue whose offset has moved.
    driver.consumer(topic, group).expect(messages[6:], within=SWEEP_SECONDS)
    assert "unreadMessagesDeleted" in mqadmin(
        broker.namesrv, "brokerStatus", "-b", f"{broker.host}:10911"
    )


@pytest.mark.clients(REPRESENTATIVE)
@pytest.mark.settings(messageDelayLevel="1s " * 18)
def test_full_disk_refuses_sends_with_the_cause_and_serves_consumers(broker, driver, topic, group):
    messages = driver.producer().send_to_each_queue(topic, "earlier")
    broker.stop(SIGKILL)
    free = shutil.disk_usage(broker.data).free
    broker.options = ["--min-free", str(2 * free)]
    broker.start()

    with pytest.raises(ClientError, match=f"(?s)the disk is full.*topic {topic}"):
        driver.producer().send([Message(topic, "refused", queue=0)])
    # Each is sent back once.
    driver.consumer(topic, group, failures=1).expect(messages * 2)


def test_every_kind_of_consumer_passes_a_hole_left_by_a_repair(broker, launch, topic):
    drivers = {client: launch(client) for client in REPRESENTATIVE}
    java = drivers[JAVA_5]
    messages = numbered(topic, "precious", 5, queue=0)
    java.producer().send(messages)
    broker.stop(SIGTERM)
    [log] = broker.data.glob("*.log")
    log.write_bytes(log.read_bytes().replace(messages.pop(2).body.encode(), b"rotten bit"))

    assert f"Gone: topic {topic}, queue 0, offset 2\n" in broker.repair()
    broker.start()

    for driver in drivers.values():
        driver.consumer(topic, unique("push"), position="FIRST_OFFSET").expect(messages)
    ordered = java.consumer(topic, unique("ordered"), position="FIRST_OFFSET", ordered=True)
    assert bodies(ordered.expect(messages)) == bodies(messages)
    assert bodies(LiteConsumer(java, topic, unique("lite"), queues=[0]).take(4)) == bodies(messages)
    assert bodies(Popper(java, topic, unique("pop")).take(4)) == bodies(messages)
