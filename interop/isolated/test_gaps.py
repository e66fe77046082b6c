"""How long each client goes without when a node is lost. It prints what it measures."""

import os
import time
from contextlib import ExitStack
from signal import SIGKILL, SIGTERM

import pytest

from harness.apogee import running
from harness.clients import GO, JAVA_3_5, JAVA_4_4, JAVA_4_9, JAVA_5
from harness.machines import HUB, haproxy
from harness.messages import QUEUES, Message
from harness.pulse import Pulse
from harness.waiting import eventually

CLIENTS = [JAVA_3_5, JAVA_4_4, JAVA_4_9, JAVA_5, GO]
# These go on asking a name server that has fallen silent, for as long as the connection stands.
LOYAL = [JAVA_3_5, JAVA_4_4]
# By then each client has begun its periodic commits and heartbeats.
SETTLING_SECONDS = 12
ROUTE_REFRESH_SECONDS = 30
# Clients that have to wait for their routes are only measured, and that takes minutes.
ADDRESSES = ["floating", "own"] if "ALL_GAPS" in os.environ else ["floating"]


@pytest.fixture(params=ADDRESSES)
def address(request):
    return request.param


@pytest.fixture
def broker(make_cluster, address, hosts, tmp_path):
    with ExitStack() as stack:
        cluster = stack.enter_context(running(make_cluster(HUB if address == "floating" else None)))
        if address == "floating":
            stack.enter_context(haproxy(tmp_path, [machine.host for machine in hosts]))
            time.sleep(0.5)
        yield cluster


class Application:
    """Sends to every queue in turn and consumes, with the client's own timers and timeouts."""

    def __init__(self, driver, topic):
        driver.broker.create_topic(topic)
        producer = driver.producer()
        self.deliveries = driver.consumer(topic, f"{topic}-group").deliveries

        def send(_):
            began = time.time()
            producer.send([Message(topic, str(began))])
            return began

        self.pulse = Pulse(send, pause=0.05)

    def sends_after(self, moment):
        """When a send that began after the moment first succeeded."""
        pairs = zip(list(self.pulse.results.values()), self.pulse.times, strict=False)
        return next((ended for began, ended in pairs if began > moment), None)

    def receives_after(self, moment):
        """When every queue had delivered a message that was sent after the moment."""
        firsts = {}
        for delivery in list(self.deliveries):
            if float(delivery.body) > moment:
                firsts.setdefault(delivery.queue, delivery.arrived_millis / 1000)
        return max(firsts.values()) if len(firsts) == QUEUES else None


def measure(broker, launch, address, title, settling, fault):
    """`fault` gives the moment to count from."""
    is_blind = address == "own" and "silent" in title
    expected = [client for client in CLIENTS if not (is_blind and client in LOYAL)]
    applications = {c: Application(launch(c), f"topic-{n}") for n, c in enumerate(CLIENTS)}
    with ExitStack() as stack:
        for application in applications.values():
            stack.enter_context(application.pulse)
        time.sleep(settling)
        assert all(application.receives_after(0) for application in applications.values())

        lost_at = fault()

        def all_resume():
            return all(applications[client].receives_after(lost_at) for client in expected)

        # Behind one address, nobody may need a new route. Otherwise some need several.
        resumed = eventually(
            all_resume, ROUTE_REFRESH_SECONDS / 2 if address == "floating" else 200
        )

    print(f"\n{address} address, {title}")
    for client, application in applications.items():
        moments = application.sends_after(lost_at), application.receives_after(lost_at)
        sends, receives = (f"{at - lost_at:.1f} s" if at else "longer" for at in moments)
        failed = len(application.pulse.failures)
        print(f"  {client.name}: sends after {sends}, receives after {receives}; {failed} failed")
    assert resumed


@pytest.mark.parametrize("way", ["killed", "silent"])
def test_clients_resume_without_the_leader(broker, hosts, launch, address, way):
    def lose_leader():
        leader = broker.leader()
        if way == "killed":
            leader.stop(SIGKILL)
        else:
            hosts[broker.nodes.index(leader)].ignore([HUB, *(it.host for it in hosts)])
        lost_at = time.time()
        assert eventually(lambda: broker.log().count("leading, in term") > 1, broker.patience)
        print(f"\na new leader after {time.time() - lost_at:.1f} s")
        return lost_at

    measure(broker, launch, address, f"leader {way}", SETTLING_SECONDS, lose_leader)


@pytest.mark.parametrize("address", ["floating"])
@pytest.mark.parametrize("way", [SIGKILL, SIGTERM] if "ALL_GAPS" in os.environ else [SIGKILL])
def test_clients_resume_without_the_follower_that_relayed_them(broker, launch, address, way):
    def lose_follower():
        broker.others(broker.leader())[0].stop(way)
        return time.time()

    # A new leader expects stranded clients anyway, for half a minute.
    settling = ROUTE_REFRESH_SECONDS + 8
    measure(broker, launch, address, f"follower {way.name}", settling, lose_follower)
