"""Moving a running cluster from RocketMQ to Apogee and back, as docs/clusters.md describes.

RocketMQ 4.7 takes its ports on every address, so Apogee's are moved.
"""

import time
from contextlib import ExitStack
from signal import SIGKILL

import pytest

from harness.apogee import JoinedBroker, NameServer, running
from harness.clients import JAVA_4_7, JAVA_5
from harness.messages import Message
from harness.mqadmin import mqadmin
from harness.pulse import Pulse
from harness.rocketmq import RocketMQ
from harness.waiting import eventually

HOST = "127.0.0.1"


@pytest.fixture(params=["4.7.0", "5.5.1"])
def version(request):
    return request.param


@pytest.fixture
def client(version):
    return {"4.7.0": JAVA_4_7, "5.5.1": JAVA_5}[version]


@pytest.fixture(params=["rocketmq-namesrv", "apogee-namesrv"])
def broker(request, version, tmp_path):
    with ExitStack() as stack:
        name_server = None
        if request.param == "apogee-namesrv":
            name_server = NameServer(HOST, tmp_path / "namesrv")
            name_server.namesrv_port = 19876
            stack.enter_context(running(name_server))
        rocketmq = RocketMQ(version, name_server and name_server.namesrv)
        rocketmq.prepare({})
        stack.callback(rocketmq.stop, SIGKILL)
        yield rocketmq
        assert not (name_server and name_server.logged("WARN")), name_server.log()


def newcomer(broker, folder, name):
    apogee = JoinedBroker(HOST, folder / name, name, broker.namesrv)
    apogee.port = 20911
    return apogee


def test_there_and_back_loses_nothing(broker, version, driver, topic, group, tmp_path):
    def admin(command):
        return mqadmin(broker.namesrv, *command.split(), version=version)

    def await_sends_only_to(server, other):
        def have_moved():
            before = server.stored(topic), other.stored(topic)
            time.sleep(1)
            return server.stored(topic) > before[0] and other.stored(topic) == before[1]

        assert eventually(have_moved, broker.patience)

    with pytest.raises(RuntimeError, match="broker-a is held by another broker"):
        newcomer(broker, tmp_path, "broker-a").start()

    consumer = driver.consumer(topic, group, position="FIRST_OFFSET", brisk=True)
    producer = driver.producer(brisk=True)

    def send(number):
        message = Message(topic, str(number))
        producer.send([message])
        return message

    with running(newcomer(broker, tmp_path, "broker-b")) as apogee:
        with Pulse(send) as pulse:
            apogee.await_route("TBW102")
            assert (
                admin(f"updateTopic -c DefaultCluster -t {topic} -r 4 -w 4").count("success") == 2
            )
            assert eventually(lambda: apogee.stored(topic) > 0, broker.patience)

            assert "OK" in admin("wipeWritePerm -b broker-a")
            await_sends_only_to(apogee, broker)

            # Tool 4.7 lacks the first. On its name server, the second has the same effect.
            mqadmin(broker.namesrv, "addWritePerm", "-b", "broker-a")
            admin(f"updateTopic -b {HOST}:10911 -t {topic} -r 4 -w 4")
            assert "OK" in admin("wipeWritePerm -b broker-b")
            await_sends_only_to(broker, apogee)

        assert pulse.failures == {}
        consumer.expect_at_least(list(pulse.results.values()))
        assert not apogee.logged("WARN"), apogee.log()
    assert eventually(lambda: not apogee.route(topic), broker.patience)
