"""The warnings that Apogee logs about a group's mistakes."""

from harness.broker import Broker
from harness.driver import Driver, unique

PROMISED_SECONDS = 10


def await_finding(broker: Broker, kind: str, group: str, *instances: str) -> None:
    ids = (f"@{instance}" for instance in instances)
    broker.await_log(f"finding {kind}", group, *ids, within=PROMISED_SECONDS)
    assert not broker.logged(f"cleared {kind}")


def await_cleared(broker: Broker, kind: str) -> None:
    broker.await_log(f"cleared {kind}", within=PROMISED_SECONDS)


def assert_no_finding(driver: Driver, topic: str, group: str) -> None:
    """Makes a mistake in another group, whose finding shows that the broker has had time."""
    careless = unique("careless")
    for tag in ("a", "b"):
        driver.consumer(topic, careless, expression=tag)
    await_finding(driver.broker, "mixed-filters", careless)
    assert not driver.broker.logged("finding ", group)
