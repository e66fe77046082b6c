"""The fixtures and markers of the scenarios, and the logs in a failure's report."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from signal import SIGKILL

import pytest

from harness.apogee import Apogee, claimed_address, running
from harness.broker import Broker
from harness.clients import JAVA_5, Client
from harness.cluster import Cluster
from harness.driver import ClientError, Driver, unique
from harness.rocketmq import RocketMQ

REPORT_LINES = 60
DRIVERS = pytest.StashKey[list[Driver]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--rocketmq", action="store_true", help="run against Apache RocketMQ")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if marker := metafunc.definition.get_closest_marker("clients"):
        metafunc.parametrize("client", marker.args[0], ids=lambda client: client.name)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Function]) -> None:
    if config.getoption("rocketmq"):
        for item in items:
            for marker in list(item.iter_markers("beyond_rocketmq")):
                _expect_failure(item, *marker.args, **marker.kwargs)


def _expect_failure(
    item: pytest.Function, reason: str, only: Sequence[Client] | None = None, run: bool = True
) -> None:
    if not run:
        item.add_marker(pytest.mark.skip(reason=reason))
    elif only is None or item.callspec.params["client"] in only:
        raises = (AssertionError, ClientError, pytest.fail.Exception)
        item.add_marker(pytest.mark.xfail(reason=reason, strict=True, raises=raises))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Function,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and isinstance(broker := item.funcargs.get("broker"), Broker):
        logs = {"broker log": broker.log()}
        for number, driver in enumerate(item.stash.get(DRIVERS, [])):
            logs |= {f"driver {number}: {name}": text for name, text in driver.logs().items()}
        for title, text in logs.items():
            report.sections.append((title, "\n".join(text.splitlines()[-REPORT_LINES:])))
    return report


@pytest.fixture(scope="session")
def shared_rocketmq() -> Iterator[RocketMQ]:
    rocketmq = RocketMQ()
    yield rocketmq
    rocketmq.stop(SIGKILL)


@pytest.fixture
def broker(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[Broker]:
    marker = request.node.get_closest_marker("settings")
    settings = marker.kwargs if marker else {}
    if request.config.getoption("rocketmq"):
        rocketmq = request.getfixturevalue("shared_rocketmq")
        rocketmq.prepare(settings)
        yield rocketmq
        return
    with ExitStack() as stack:
        count = 3 if request.node.get_closest_marker("replicated") else 1
        hosts = [stack.enter_context(claimed_address()) for _ in range(count)]
        nodes = [Apogee(host, tmp_path / host) for host in hosts]
        for node in nodes:
            node.configure(settings)
        yield stack.enter_context(running(Cluster(nodes) if count > 1 else nodes[0]))


@pytest.fixture
def client() -> Client:
    """For scenarios that have no `clients` marker."""
    return JAVA_5


@pytest.fixture
def launch(
    request: pytest.FixtureRequest, broker: Broker, tmp_path: Path
) -> Iterator[Callable[[Client], Driver]]:
    """Starts further driver processes."""
    drivers: list[Driver] = request.node.stash.setdefault(DRIVERS, [])

    def start(client: Client) -> Driver:
        drivers.append(Driver(client, broker, tmp_path / f"driver-{len(drivers)}"))
        return drivers[-1]

    yield start
    for driver in drivers:
        driver.kill()


@pytest.fixture
def driver(launch: Callable[[Client], Driver], client: Client) -> Driver:
    return launch(client)


@pytest.fixture
def new_topic() -> str:
    """The name of a topic that does not exist yet."""
    return unique("topic")


@pytest.fixture
def topic(broker: Broker) -> str:
    """An empty topic with four queues."""
    name = unique("topic")
    broker.create_topic(name)
    return name


@pytest.fixture
def group() -> str:
    return unique("group")
