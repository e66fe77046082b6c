//! Comparing the ledger with what the broker has, while no other client of that ledger runs.

use std::time::Duration;

use super::consumer::INVISIBLE;
use super::ledger::{Account, Ack};
use super::{Client, GROUP, Kind, Queue, eventually};

impl Client {
    /// Checks every queue's end and the group's offsets, and reads what no audit has read yet.
    pub async fn audit(&mut self) {
        self.audit_ends().await;
        self.audit_offsets().await;
        let mut places = self.places(|account| account.audited);
        while !places.is_empty() {
            places = self.pull(&places, Duration::ZERO).await.unwrap();
            places.iter().for_each(|&(queue, next)| self.ledger.lock().account(queue).audited = next);
        }
        let books = self.ledger.lock();
        for (queue, account) in &books.queues {
            assert_eq!(account.audited, account.end(), "{queue:?} cannot be read to its end");
        }
        let missing = books.owed.iter().find(|(_, kind)| **kind == Kind::Transaction);
        assert_eq!(missing, None, "a committed transaction is in no queue");
    }

    /// Reads everything again, and waits for the timers.
    pub async fn audit_all(&mut self) {
        self.ledger.lock().queues.values_mut().for_each(|account| account.audited = 0);
        self.audit().await;
        eventually("every acknowledged timer has fired", async || {
            self.audit().await;
            self.ledger.lock().owed.is_empty()
        })
        .await;
    }

    /// Pops the queue dry once every lease has run out. By then each message must have been handed out.
    pub async fn audit_pops(&mut self, queue: Queue) {
        while self.pop(queue, 2 * INVISIBLE).await.unwrap() > 0 {}
        let mut books = self.ledger.lock();
        let account = books.account(queue);
        let skipped = (0..account.end()).find(|&offset| *account.ack(offset) == Ack::Unsent);
        assert_eq!(skipped, None, "POP passed over an offset of {queue:?}");
    }

    async fn audit_ends(&mut self) {
        let mut lost = 0;
        self.for_each(
            &self.places(Account::end),
            |connection, opaque, (queue, _)| connection.end_offset(opaque, queue.topic, queue.id),
            |_, (_, known), response| response.offset().map(|end| lost += known.saturating_sub(end)),
        )
        .await
        .unwrap();
        assert!(lost == 0, "{lost} messages that were acknowledged or delivered are lost");
    }

    async fn audit_offsets(&mut self) {
        let mut places = self.places(|account| account.committed);
        places.retain(|&(_, committed)| committed > 0);
        self.for_each(
            &places,
            |connection, opaque, (queue, _)| connection.group_offset(opaque, GROUP, queue.topic, queue.id),
            |books, (queue, committed), response| {
                // A later commit may have been kept although its answer was lost.
                let (offset, allowed) = (response.offset()?, committed..=books.account(queue).end());
                assert!(allowed.contains(&offset), "the offset in {queue:?} is {offset}, not in {allowed:?}");
                Ok(())
            },
        )
        .await
        .unwrap();
    }

    fn places(&self, offset: impl Fn(&Account) -> u64) -> Vec<(Queue, u64)> {
        self.ledger.lock().queues.iter().map(|(&queue, account)| (queue, offset(account))).collect()
    }
}
