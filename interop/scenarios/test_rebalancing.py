"""Members of a clustering group share the queues, and take over from each other promptly."""

from itertools import count

import pytest

from harness.clients import REPRESENTATIVE
from harness.waiting import eventually

# Well under the 20 s after which clients rebalance without being told to.
PROMPT_SECONDS = 8


@pytest.mark.clients(REPRESENTATIVE)
@pytest.mark.parametrize("departure", ["leave", "kill"])
def test_queues_move_when_a_member_joins_and_departs(
    broker, launch, client, topic, group, departure
):
    home, visitor = launch(client), launch(client)
    producer = home.producer()
    rounds = count()

    def shares(*members, within=broker.patience):
        """Sends to each queue, and returns how many of those messages each member got."""
        messages = producer.send_to_each_queue(topic, f"round-{next(rounds)}")
        bodies = {message.body for message in messages}

        def received():
            return [bodies & {d.body for d in member.deliveries} for member in members]

        assert eventually(lambda: set().union(*received()) == bodies, within), received()
        return [len(share) for share in received()]

    first = home.consumer(topic, group, position="FIRST_OFFSET")
    assert shares(first) == [4]

    second = visitor.consumer(topic, group, position="FIRST_OFFSET")
    assert eventually(lambda: shares(first, second) == [2, 2], broker.patience)

    if departure == "leave":
        second.stop()
    else:
        visitor.kill()
    assert shares(first, within=PROMPT_SECONDS) == [4]
