"""Namespaces, which clients put before the names of topics and groups."""

import pytest

from harness.clients import SINCE_4_9
from harness.messages import numbered


@pytest.mark.settings(messageDelayLevel="1s 1s 2s")
@pytest.mark.clients(SINCE_4_9)
def test_namespaces_keep_messages_and_retries_apart(broker, driver, new_topic, group):
    sent = {namespace: numbered(new_topic, namespace, 4) for namespace in ("east", "west")}
    for namespace, messages in sent.items():
        broker.create_topic(f"{namespace}%{new_topic}")
        driver.producer(namespace=namespace).send(messages)

    east = driver.consumer(new_topic, group, namespace="east", failures=1)
    west = driver.consumer(new_topic, group, namespace="west")

    east.expect(sent["east"] * 2)
    west.expect(sent["west"])
    assert broker.end_offset(f"%RETRY%east%{group}", 0) == 4
