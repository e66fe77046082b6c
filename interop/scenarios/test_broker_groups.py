"""Two name servers and two brokers, each a process of its own."""

from contextlib import ExitStack
from signal import SIGCONT, SIGKILL, SIGSTOP

import pytest

from harness.apogee import Apogee, JoinedBroker, NameServer, claimed_address, running
from harness.clients import REPRESENTATIVE
from harness.messages import numbered
from harness.mqadmin import mqadmin
from harness.waiting import eventually

pytestmark = pytest.mark.beyond_rocketmq("the harness runs one RocketMQ broker", run=False)


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:

        def start(kind, *arguments):
            host = stack.enter_context(claimed_address())
            return stack.enter_context(running(kind(host, tmp_path / host, *arguments)))

        yield start


@pytest.fixture
def name_servers(start):
    return [start(NameServer), start(NameServer)]


@pytest.fixture
def broker(start, name_servers):
    return start(JoinedBroker, "broker-a", ";".join(server.namesrv for server in name_servers))


@pytest.fixture
def second(start, broker, name_servers):
    second = start(JoinedBroker, "broker-b", broker.namesrv)
    await_holders(name_servers, "TBW102", {"broker-a", "broker-b"})
    return second


def await_holders(name_servers, topic, names, within=5):
    def holders():
        routes = (server.whole_route(topic).get("queueDatas", []) for server in name_servers)
        return [{share["brokerName"] for share in route} for route in routes]

    eventually(lambda: holders() == [names] * len(name_servers), within)
    assert holders() == [names] * len(name_servers)


@pytest.mark.clients(REPRESENTATIVE)
def test_topic_made_by_first_sends_spreads_over_both(
    broker, second, name_servers, driver, new_topic, group
):
    messages = numbered(new_topic, "spread", 32)
    broker.create_topic(f"{new_topic}-unrelated")
    driver.producer().send(messages)
    await_holders(name_servers, new_topic, {"broker-a", "broker-b"}, within=1)

    driver.consumer(new_topic, group, position="FIRST_OFFSET").expect(messages)
    assert broker.stored(new_topic) + second.stored(new_topic) == len(messages)


def test_mqadmin_makes_and_deletes_a_topic_on_both(broker, second, name_servers, driver, group):
    mqadmin(
        broker.namesrv, "updateTopic", "-c", "DefaultCluster", "-t", "wide", "-r", "4", "-w", "4"
    )
    await_holders(name_servers, "wide", {"broker-a", "broker-b"})
    messages = numbered("wide", "spread", 16)
    driver.producer().send(messages)

    assert (broker.stored("wide"), second.stored("wide")) == (8, 8)
    driver.consumer("wide", group).expect(messages)
    driver.kill()
    mqadmin(broker.namesrv, "deleteTopic", "-c", "DefaultCluster", "-t", "wide")
    await_holders(name_servers, "wide", set())


def test_routes_follow_deaths_and_restarts(broker, second, name_servers, topic):
    second.create_topic(topic)
    both = {"broker-a", "broker-b"}

    second.stop(SIGKILL)
    await_holders(name_servers, topic, {"broker-a"})
    second.start()
    await_holders(name_servers, topic, both)
    name_servers[0].stop(SIGKILL)
    name_servers[0].start()
    await_holders(name_servers, topic, both)
    second.process.send_signal(SIGSTOP)
    await_holders(name_servers, topic, {"broker-a"}, within=15)
    second.process.send_signal(SIGCONT)
    await_holders(name_servers, topic, both)


def test_name_that_another_broker_holds_is_refused(start, broker, topic):
    with pytest.raises(RuntimeError, match=f"held by another broker, at {broker.host}:10911"):
        start(JoinedBroker, "broker-a", broker.namesrv)


def test_group_joins_the_name_server_of_a_whole_node(start, topic):
    first = start(Apogee)
    first.create_topic(topic)
    start(JoinedBroker, "broker-b", first.namesrv).create_topic(topic)
    await_holders([first], topic, {"broker-a", "broker-b"})
