"""Three replicas: what clients see of them, and what outlasts a leader."""

import json
import time
from contextlib import ExitStack
from signal import SIGKILL, SIGTERM

import pytest

from harness.clients import GO, JAVA_4_4, JAVA_4_9, JAVA_5
from harness.driver import ClientError
from harness.findings import assert_no_finding
from harness.messages import QUEUES, Message, bodies, now_millis, numbered, timer
from harness.mqadmin import mqadmin
from harness.pop import Popper
from harness.pulse import Pulse
from harness.transactions import TransactionalProducer
from harness.waiting import eventually

LOCK_BATCH_MQ = 41
LINGER_SECONDS = 35

pytestmark = [
    pytest.mark.replicated,
    pytest.mark.beyond_rocketmq("RocketMQ's replicas are set up differently", run=False),
]


def addresses(broker, topic, node):
    route = broker.whole_route(topic, node.namesrv)
    return route["brokerDatas"][0]["brokerAddrs"] if route else {}


def test_every_name_server_lists_the_leader_as_master_and_the_living_by_their_ids(broker, topic):
    def await_routes(leader, nodes):
        ids = {node: 0 if node is leader else broker.nodes.index(node) + 1 for node in nodes}
        expected = {str(id): f"{node.host}:10911" for node, id in ids.items()}
        for node in nodes:
            eventually(lambda node=node: addresses(broker, topic, node) == expected, 5)
            assert addresses(broker, topic, node) == expected

    first = broker.leader()
    await_routes(first, broker.nodes)
    listed = mqadmin(broker.namesrv, "clusterList")
    assert "Exception" not in listed
    assert listed.count("apogee-") == 3

    first.stop(SIGKILL)

    await_routes(broker.leader(), broker.others(first))


def test_heartbeats_through_every_replica_make_one_member(broker, driver, topic, group):
    consumer = driver.consumer(topic, group, brisk=True)
    consumer.expect(driver.producer().send_to_each_queue(topic, "once"))
    consumer.expect_silence(2)

    assert_no_finding(driver, topic, group)


@pytest.mark.settings(transactionTimeOut=500, transactionCheckInterval=500, transactionCheckMax=999)
def test_all_state_fails_over_with_the_messages(broker, driver, launch, topic, group):
    def granted(client_id):
        queues = [{"topic": topic, "brokerName": "broker-a", "queueId": q} for q in range(QUEUES)]
        wish = {"consumerGroup": f"{group}-ordered", "clientId": client_id, "mqSet": queues}
        return len(json.loads(broker.request(LOCK_BATCH_MQ, wish).body)["lockOKMQSet"])

    jobs = numbered(topic, "job", 10, queue=0)
    driver.producer().send(jobs)
    popper = Popper(driver, topic, f"{group}-pop")
    leased = popper.take(10, invisible_millis=8000)
    popper.ack_batch(leased[:6])
    broker.commit(topic, group, 7, queues=[0])
    assert granted("owner") == QUEUES
    undecided, dropped = Message(topic, "undecided"), Message(topic, "dropped")
    producer = TransactionalProducer(driver, f"{group}-tx", when_checked="unknown")
    producer.send(dropped, "rollback")
    producer.send(undecided, "unknown")
    delayed = timer(topic, "delayed", now_millis() + 3000)
    driver.producer().send([delayed])
    driver.kill()

    broker.leader().stop(SIGKILL)
    broker.leader()

    assert (granted("rival"), granted("owner")) == (0, QUEUES)
    driver = launch(JAVA_5)
    late = Message(topic, "late")
    TransactionalProducer(driver, f"{group}-tx", when_checked="commit").send(late, "commit")
    later = [delayed, undecided, late]
    driver.consumer(topic, group, position="FIRST_OFFSET").expect([*jobs[7:], *later])
    again = Popper(driver, topic, f"{group}-pop").take(4 + len(later))
    assert sorted(bodies(again)) == sorted(bodies([*leased[6:], *later]))


def test_minority_refuses_sends_and_says_why(broker, driver, topic, group):
    leader, producer = broker.leader(), driver.producer()
    earlier = producer.send_to_each_queue(topic, "earlier")
    for follower in broker.others(leader):
        follower.stop(SIGKILL)
    broker.await_log("no longer leading")
    # A leader that steps down closes its connections, and the client must first notice that.
    time.sleep(1)

    with pytest.raises(ClientError, match=r"CODE: 14 .*needs a majority of its 3 nodes"):
        producer.send([Message(topic, "refused", queue=0)])

    broker.others(leader)[0].start()
    broker.leader()
    driver.consumer(topic, group).expect(earlier + producer.send_to_each_queue(topic, "later"))


def test_handovers_and_a_planned_stop_fail_no_send(broker, launch, topic, group):
    """Java does not try a send again when it names the queue."""

    def sender(client):
        producer = launch(client).producer()

        def send(number):
            message = Message(topic, f"{client.name}-{number}", queue=number % QUEUES)
            producer.send([message])
            return message

        return Pulse(send, pause=0.01)

    consumers = [
        launch(client).consumer(topic, f"{group}-{n}") for n, client in enumerate([JAVA_4_9, GO])
    ]
    senders = [sender(client) for client in (JAVA_4_4, JAVA_5, GO)]
    with ExitStack() as stack:
        for pulse in senders:
            stack.enter_context(pulse)
        assert eventually(lambda: all(pulse.results for pulse in senders), broker.patience)
        for number in (2, 3, 2, 1):
            assert broker.command(broker.leader(), "transfer", str(number))[number - 1] == "leader"
            time.sleep(0.5)
        leader = broker.leader()
        leader.process.send_signal(SIGTERM)
        assert leader.process.wait(LINGER_SECONDS + broker.patience) == 0
        time.sleep(2)

    assert [pulse.failures for pulse in senders] == [{}, {}, {}]
    for consumer in consumers:
        consumer.expect([message for pulse in senders for message in pulse.results.values()])
