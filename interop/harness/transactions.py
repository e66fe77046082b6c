"""Transactional producers, and decisions that no client would send."""

from dataclasses import asdict
from typing import Literal

from harness.driver import Driver, unique
from harness.messages import Message, Receipt

END_TRANSACTION = 37
WIRE_DECISIONS = {"unknown": 0, "commit": 8, "rollback": 12}

Decision = Literal["commit", "rollback", "unknown"]


class TransactionalProducer:
    def __init__(self, driver: Driver, group: str, when_checked: Decision) -> None:
        self._driver = driver
        self._group = group
        self._name = unique("producer")
        # The messages that the broker has asked about.
        self.checks = driver.listen(self._name)
        driver.call(
            "transactionalProducer",
            name=self._name,
            namesrv=driver.broker.namesrv,
            group=group,
            decision=when_checked,
            # Checks follow heartbeats, and the first one is lost if it precedes the first send.
            brisk=True,
            # A second half message would be a second transaction.
            once=True,
        )

    def send(self, message: Message, decision: Decision) -> Receipt:
        fields = {"messages": [asdict(message)], "decision": decision}
        return Receipt.of(self._driver.call("transact", name=self._name, **fields))

    def decide(self, topic: str, receipt: Receipt, decision: Decision) -> None:
        """Bypasses the client. Of the receipts, only Go's have the position that this needs."""
        assert receipt.offset_id
        self._driver.broker.request(
            END_TRANSACTION,
            topic=topic,
            producerGroup=self._group,
            tranStateTableOffset=receipt.offset,
            commitLogOffset=int(receipt.offset_id[-16:], 16),
            commitOrRollback=WIRE_DECISIONS[decision],
            fromTransactionCheck="false",
            msgId=receipt.id,
        )
