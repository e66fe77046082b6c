"""Java's client at work while nodes are killed, frozen and cut off. Then its history is checked."""

import os
import random
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from signal import SIGCONT, SIGKILL, SIGSTOP

import pytest

from harness.apogee import running
from harness.clients import JAVA_5
from harness.driver import ClientError, unique
from harness.messages import QUEUES, Message, now_millis, timer
from harness.pulse import Pulse
from harness.transactions import TransactionalProducer
from harness.waiting import eventually

SECONDS = int(os.environ.get("SECONDS_OF_FAULTS", "20"))
SENDERS = 4
LONGEST_DELAY_MILLIS = 5000


@pytest.fixture
def broker(make_cluster):
    cluster = make_cluster()
    for node in cluster.nodes:
        checks = {"transactionCheckInterval": 500, "transactionCheckMax": 9999}
        node.configure({"transactionTimeOut": 500, **checks})
    with running(cluster):
        yield cluster


class Nemesis:
    """Each fault gives what mends it."""

    def __init__(self, cluster, hosts):
        self.cluster, self.hosts = cluster, dict(zip(cluster.nodes, hosts, strict=True))

    def kill(self, victims):
        for node in victims:
            node.stop(SIGKILL)
        return lambda: [node.start() for node in victims]

    def cut(self, one_side, other_side):
        for node in one_side:
            self.hosts[node].ignore(other.host for other in other_side)
        return lambda: [self.hosts[node].ignore([]) for node in one_side]

    def kill_leader(self, nodes):
        return self.kill(nodes[:1])

    def kill_minority(self, nodes):
        return self.kill(random.sample(nodes, len(nodes) // 2))

    def kill_all(self, nodes):
        return self.kill(nodes)

    def freeze_leader(self, nodes):
        nodes[0].process.send_signal(SIGSTOP)
        return lambda: nodes[0].process.send_signal(SIGCONT)

    def isolate_leader(self, nodes):
        return self.cut(nodes[:1], nodes[1:])

    def halves(self, nodes):
        random.shuffle(nodes)
        return self.cut(nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :])

    def bridge(self, nodes):
        return self.cut(nodes[: len(nodes) // 2], nodes[len(nodes) // 2 + 1 :])

    def run(self, seconds):
        faults = [self.kill_leader, self.freeze_leader, self.isolate_leader, self.halves]
        faults += [self.bridge, self.kill_minority, self.kill_all]
        done, end = Counter(), time.monotonic() + seconds
        while time.monotonic() < end:
            for fault in random.sample(faults, len(faults)):
                leader = self.cluster.leader()
                mend = fault([leader, *self.cluster.others(leader)])
                time.sleep(random.uniform(0.5, 4))
                mend()
                time.sleep(random.uniform(0.5, 4))
                done[fault.__name__] += 1
        return done


def test_nothing_is_lost_or_applied_twice(broker, hosts, driver, launch, topic, group):
    producer = driver.producer(brisk=True, once=True)
    witness = launch(JAVA_5).consumer(topic, group, position="FIRST_OFFSET", brisk=True)

    def send(label):
        def act(number):
            return producer.send([Message(topic, f"{label}-{number}", queue=number % QUEUES)])[0]

        return Pulse(act, pause=0.005)

    def delay(number):
        due = now_millis() + random.randrange(100, LONGEST_DELAY_MILLIS)
        return producer.send([timer(topic, f"timer-{number}", due)])

    def transact(decision):
        sender = TransactionalProducer(driver, f"{group}-{decision}", when_checked=decision)

        def act(number):
            message = Message(topic, f"{decision}-{number}")
            return sender.send(message, random.choice([decision, "unknown"]))

        return Pulse(act)

    committers, committed = [unique("committer")], {}

    def commit(number):
        place = {"topic": topic, "group": committers[-1], "queue": 0, "offset": number}
        try:
            driver.call("commitOffset", name=producer.name, **place)
        except ClientError:
            # It may yet arrive, and would then undo a later one.
            committers.append(unique("committer"))
            raise
        committed[committers[-1]] = number

    sends = {f"send{n}": send(f"send{n}") for n in range(SENDERS)}
    promised = sends | {"timer": Pulse(delay), "commit": transact("commit")}
    pulses = promised | {"rollback": transact("rollback"), "offset": Pulse(commit)}
    with ExitStack() as stack:
        for pulse in pulses.values():
            stack.enter_context(pulse)
        faults = Nemesis(broker, hosts).run(SECONDS)
        broker.await_whole()
        healed = time.time()
        assert eventually(lambda: all(p.times[-1] > healed for p in pulses.values()), 30)

    # Long enough for every timer and check, so that a repeat would show.
    time.sleep(LONGEST_DELAY_MILLIS / 1000 + 2)
    broker.leader()
    stored = broker.stored(topic)
    log = launch(JAVA_5).consumer(topic, f"{group}-audit", position="FIRST_OFFSET").deliveries
    assert eventually(lambda: len({(d.queue, d.offset) for d in log}) >= stored, 60 + SECONDS / 5)
    bodies_at = defaultdict(set)
    for delivery in log + witness.deliveries:
        bodies_at[delivery.queue, delivery.offset].add(delivery.body)
    for label, pulse in sends.items():
        for number, receipt in pulse.results.items():
            bodies_at[receipt.queue, receipt.offset].add(f"{label}-{number}")
    copies = Counter({(d.queue, d.offset): d.body for d in log}.values())

    assert {place: bodies for place, bodies in bodies_at.items() if len(bodies) > 1} == {}
    assert len(bodies_at) == stored
    owed = (f"{label}-{n}" for label, pulse in promised.items() for n in pulse.results)
    assert [body for body in owed if body not in copies] == []
    assert [body for body, count in copies.items() if count > 1] == []
    assert [body for body in copies if body.startswith("rollback")] == []
    for committer, offset in committed.items():
        assert broker.committed(topic, committer)[0] >= offset
    counts = {label: (len(p.results), len(p.failures)) for label, p in pulses.items()}
    print(f"\n{dict(faults)}\n{broker.log().count('leading, in term')} leaders")
    print(f"acknowledged and failed: {counts}")
