"""The records that clients write about each message that they send and consume."""

import pytest

from harness.clients import JAVA_4_4, JAVA_5, SINCE_4_4
from harness.lookup import Lookup
from harness.messages import Message, bodies
from harness.mqadmin import mqadmin
from harness.waiting import eventually

# Clients write their records in batches, seconds apart.
BATCH_SECONDS = 10


@pytest.mark.clients(SINCE_4_4)
def test_send_and_consumption_are_traced(broker, driver, launch, client, topic, group):
    message = Message(topic, "traced", keys=(f"{topic}-key",))
    # Apart from the consumer, as 4.4.0 traces only one client in a process.
    producer = launch(client).producer(trace=True)
    [receipt] = producer.send([message])
    driver.consumer(topic, group, trace=True).expect([message])
    traces = Lookup(launch(JAVA_5), "RMQ_SYS_TRACE_TOPIC")

    def complete():
        text = "".join(bodies(traces.by_key(receipt.id)))
        return all(f"{kind}\x01" in text for kind in ("Pub", "SubBefore", "SubAfter"))

    assert eventually(complete, broker.patience + BATCH_SECONDS)

    assert receipt.id in "".join(bodies(traces.by_key(message.keys[0])))
    report = mqadmin(broker.namesrv, "queryMsgTraceById", "-i", receipt.id)
    rows = [line.split()[:2] for line in report.splitlines()]
    assert ["Pub", producer.name] in rows, report
    # The tool does not show 4.4.0's form of a consumer's record.
    assert client is JAVA_4_4 or ["Sub", group] in rows, report
