"""What survives a restart or a crash."""

from concurrent.futures import ThreadPoolExecutor
from itertools import count
from signal import SIGKILL, SIGTERM

import pytest

from harness.clients import GO, JAVA_4_9, JAVA_5, REPRESENTATIVE
from harness.driver import ClientError
from harness.messages import Message
from harness.waiting import eventually

SENDERS = 16


@pytest.mark.clients(REPRESENTATIVE)
@pytest.mark.parametrize("restarted", ["consumer", "both"])
def test_group_continues_from_its_offsets(broker, launch, client, topic, group, restarted):
    driver = launch(client)
    before = driver.producer().send_to_each_queue(topic, "before")
    driver.consumer(topic, group, position="FIRST_OFFSET").expect(before)
    # Clients first commit 10 s after they start.
    assert eventually(lambda: broker.committed(topic, group) == [1] * 4, 10 + broker.patience)
    driver.exit()
    if restarted == "both":
        broker.stop(SIGTERM)
        broker.start()

    driver = launch(client)
    after = driver.producer().send_to_each_queue(topic, "after")

    driver.consumer(topic, group, position="FIRST_OFFSET").expect(after)


@pytest.mark.clients([JAVA_4_9, GO])
def test_acknowledged_messages_survive_kills_under_load(broker, launch, client, topic, group):
    acknowledged = []
    numbers = count()

    def send_until_refused(producer):
        for number in numbers:
            message = Message(topic, f"{number}-" + "x" * (number % 2000))
            [receipt] = producer.send([message])
            acknowledged.append((receipt.queue, receipt.offset, message.body))

    for target in (1000, 2000, 3000):
        driver = launch(client)
        producer = driver.producer()
        # Concurrent first sends race for the route in the Go client, and the losers fail.
        producer.send([Message(topic, "route")])
        with ThreadPoolExecutor(SENDERS) as pool:
            senders = [pool.submit(send_until_refused, producer) for _ in range(SENDERS)]
            loaded = eventually(lambda target=target: len(acknowledged) >= target, 60)
            early_failures = [sender.exception() for sender in senders if sender.done()]
            broker.stop(SIGKILL)
        assert early_failures == []
        assert loaded
        assert all(isinstance(sender.exception(), ClientError) for sender in senders)
        driver.kill()
        broker.start()

    reader = launch(JAVA_5).consumer(topic, group, position="FIRST_OFFSET")

    def lost():
        return set(acknowledged) - {(d.queue, d.offset, d.body) for d in reader.deliveries}

    eventually(lambda: not lost(), broker.patience)
    assert sorted((queue, offset) for queue, offset, _ in lost()) == []


@pytest.mark.settings(messageDelayLevel="1s 1s 5s")
def test_pending_retry_survives_a_kill(broker, driver, launch, topic, group):
    message = Message(topic, "retried", queue=0)
    driver.producer().send([message])
    failing = driver.consumer(topic, group, failures=1)
    failing.expect([message])
    # Time for the send-back, which the application cannot observe.
    failing.expect_silence(2)
    driver.kill()

    broker.stop(SIGKILL)
    broker.start()

    # The original may come again too, as its offset was not committed.
    deliveries = launch(JAVA_5).consumer(topic, group).deliveries
    assert eventually(lambda: any(d.reconsume_times == 1 for d in deliveries), broker.patience)


@pytest.mark.beyond_rocketmq("the JVM exits with 143", run=False)
def test_sigterm_exits_with_zero_while_clients_are_connected(broker, driver, topic, group):
    driver.consumer(topic, group).expect(driver.producer().send_to_each_queue(topic, "hello"))

    broker.stop(SIGTERM)

    assert broker.process.returncode == 0
