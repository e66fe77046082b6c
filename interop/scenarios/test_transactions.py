"""Half messages, decisions and checks."""

from signal import SIGKILL

import pytest

from harness.clients import GO, JAVA_4_4, JAVA_5, SINCE_4_4
from harness.messages import Message
from harness.transactions import TransactionalProducer

CHECK_LIMIT = 3

pytestmark = pytest.mark.settings(
    transactionTimeOut=2000, transactionCheckInterval=1000, transactionCheckMax=CHECK_LIMIT
)


def in_one_queue(topic, *texts):
    """So that the arrival of a later one proves an earlier one absent."""
    return [Message(topic, text, "tag", ("key",), {"region": "east"}, queue=0) for text in texts]


def joined(driver, topic, group, when_checked):
    """A producer knows no broker to send heartbeats to until it has sent something."""
    producer = TransactionalProducer(driver, group, when_checked)
    producer.send(Message(topic, "hello"), "rollback")
    return producer


@pytest.mark.clients(SINCE_4_4)
def test_commit_rollback_and_check(driver, topic, group):
    dropped, kept, undecided = in_one_queue(topic, "dropped", "kept", "undecided")
    producer = TransactionalProducer(driver, f"{group}-tx", when_checked="commit")
    producer.send(dropped, "rollback")
    receipts = [producer.send(kept, "commit"), producer.send(undecided, "unknown")]
    consumer = driver.consumer(topic, group, position="FIRST_OFFSET")

    [check] = producer.checks.expect([undecided])
    deliveries = consumer.expect([kept, undecided])

    by_body = {d.body: d for d in deliveries}
    assert [by_body[m.body].id for m in (kept, undecided)] == [r.id for r in receipts]
    for seen in (check, *deliveries):
        assert (seen.topic, seen.tag, seen.keys) == (topic, "tag", ("key",))
        assert seen.properties["region"] == "east"


def test_rollback_in_answer_to_a_check_is_final(driver, topic, group):
    undecided, kept = in_one_queue(topic, "undecided", "kept")
    producer = TransactionalProducer(driver, f"{group}-tx", when_checked="rollback")
    producer.send(undecided, "unknown")
    producer.checks.expect([undecided])
    producer.checks.expect_silence(2.5)

    producer.send(kept, "commit")

    driver.consumer(topic, group).expect([kept])


@pytest.mark.clients(SINCE_4_4)
def test_another_producer_is_checked_when_the_sender_died(driver, launch, client, topic, group):
    [orphan] = in_one_queue(topic, "orphan")
    survivor = joined(driver, topic, f"{group}-tx", when_checked="commit")
    doomed = launch(client)
    TransactionalProducer(doomed, f"{group}-tx", when_checked="unknown").send(orphan, "unknown")

    doomed.kill()

    survivor.checks.expect([orphan])
    driver.consumer(topic, group, position="FIRST_OFFSET").expect([orphan])


@pytest.mark.beyond_rocketmq("RocketMQ forgets recent decisions in some crashes", run=False)
@pytest.mark.clients([JAVA_4_4, JAVA_5])
def test_transactions_survive_a_kill(broker, driver, launch, client, topic, group):
    dropped, undecided, kept = in_one_queue(topic, "dropped", "undecided", "kept")
    consumer = driver.consumer(topic, group, position="FIRST_OFFSET")
    producer = TransactionalProducer(driver, f"{group}-tx", when_checked="unknown")
    producer.send(dropped, "rollback")
    producer.send(kept, "commit")
    consumer.expect([kept])
    producer.send(undecided, "unknown")
    driver.kill()

    broker.stop(SIGKILL)
    broker.start()

    driver = launch(client)
    successor = joined(driver, topic, f"{group}-tx", when_checked="commit")
    successor.checks.expect([undecided])
    driver.consumer(topic, f"{group}-after", position="FIRST_OFFSET").expect([kept, undecided])


@pytest.mark.clients([GO])
@pytest.mark.parametrize("first", ["commit", "rollback"])
@pytest.mark.beyond_rocketmq("RocketMQ writes a copy for every commit")
def test_first_decision_is_final(driver, topic, group, first):
    contested, last = in_one_queue(topic, "contested", "last")
    producer = TransactionalProducer(driver, f"{group}-tx", when_checked="unknown")
    receipt = producer.send(contested, "unknown")

    for decision in (first, "commit", "rollback", "commit"):
        producer.decide(topic, receipt, decision)

    producer.send(last, "commit")
    driver.consumer(topic, group).expect([contested, last] if first == "commit" else [last])


@pytest.mark.beyond_rocketmq("RocketMQ uses up its checks while no producer is there")
def test_checks_that_reach_nobody_do_not_count(driver, launch, client, topic, group):
    [patient] = in_one_queue(topic, "patient")
    sender = launch(client)
    TransactionalProducer(sender, f"{group}-tx", when_checked="unknown").send(patient, "unknown")
    sender.kill()
    consumer = driver.consumer(topic, group)
    # Longer than the timeout and all the checks.
    consumer.expect_silence(7)

    joined(driver, topic, f"{group}-tx", when_checked="commit")

    consumer.expect([patient])


@pytest.mark.beyond_rocketmq("RocketMQ discards it")
def test_checks_end_at_the_limit_and_the_log_says_so(broker, driver, topic, group):
    stuck, last = in_one_queue(topic, "stuck", "last")
    producer = TransactionalProducer(driver, f"{group}-tx", when_checked="unknown")
    producer.send(stuck, "unknown")
    producer.checks.expect([stuck] * CHECK_LIMIT)

    broker.await_log("parked")

    producer.checks.expect_silence(1.5)
    producer.send(last, "commit")
    driver.consumer(topic, group).expect([last])
