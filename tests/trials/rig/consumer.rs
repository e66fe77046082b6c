//! Pulling with offset commits, and POP with acks.

use std::time::Duration;

use apogee_client::{Error, Pop, Pull};

use super::ledger::Ack;
use super::{Client, GROUP, Queue, patiently};
use crate::harness::pull;

/// Short, so that a lease that wrongly survives its ack soon shows.
pub const INVISIBLE: Duration = Duration::from_secs(1);
const LONG_POLL: Duration = Duration::from_millis(500);

impl Client {
    /// Pulls once from each place, and gives the next place in the queues that had something.
    pub async fn pull(
        &mut self,
        places: &[(Queue, u64)],
        wait: Duration,
    ) -> Result<Vec<(Queue, u64)>, Error> {
        let mut moved = Vec::new();
        self.for_each(
            places,
            |connection, opaque, (Queue { topic, id }, offset)| {
                connection.pull(opaque, Pull { group: GROUP, topic, wait, ..pull(id, offset) })
            },
            |books, (queue, start), response| {
                let mut next = start;
                for message in response.pulled()?.messages {
                    let message = message?;
                    assert_eq!(message.queue_offset, next, "a pull of {queue:?} is out of sequence");
                    books.witness(queue, &message);
                    next += 1;
                }
                moved.extend((next > start).then_some((queue, next)));
                Ok(())
            },
        )
        .await?;
        Ok(moved)
    }

    /// Pulls once from the group's offset in each queue, and commits. Says how many queues moved.
    pub async fn consume(&mut self, queues: &[Queue], wait: Duration) -> Result<usize, Error> {
        let places = queues.iter().map(|&queue| (queue, self.ledger.lock().account(queue).committed));
        let moved = self.pull(&Vec::from_iter(places), wait).await?;
        self.for_each(
            &moved,
            |connection, opaque, (queue, next)| {
                connection.commit_offset(opaque, GROUP, queue.topic, queue.id, next)
            },
            |books, (queue, next), response| {
                response.check()?;
                books.account(queue).committed = next;
                books.counts.offsets += 1;
                Ok(())
            },
        )
        .await?;
        Ok(moved.len())
    }

    /// Pops once, acks all of it, and says how many that was. A queue must have one popper at a time,
    /// or a message could rightly be on its way to one while another's ack is confirmed.
    pub async fn pop(&mut self, queue: Queue, wait: Duration) -> Result<usize, Error> {
        let Queue { topic, id } = queue;
        let pop = Pop { group: "poppers", topic, queue: id, max_messages: 32, invisible: INVISIBLE, wait };
        let mut offsets = Vec::new();
        self.connection.pop(0, pop);
        let answer = self.connection.response(|response| {
            let (popped, mut books) = (response.popped()?, self.ledger.lock());
            for message in popped.messages {
                let message = message?;
                let offset = message.queue_offset;
                books.witness(queue, &message);
                let before = std::mem::replace(books.account(queue).ack(offset), Ack::Sent);
                assert_ne!(before, Ack::Confirmed, "offset {offset} of {queue:?} returned after its ack");
                offsets.push(offset);
            }
            Ok(popped.lease)
        });
        let lease = patiently(answer).await?;
        self.for_each(
            &offsets,
            |connection, opaque, offset| connection.ack(opaque, pop, lease, "broker-a", [offsets[0], offset]),
            |books, offset, response| {
                response.check()?;
                *books.account(queue).ack(offset) = Ack::Confirmed;
                books.counts.acks += 1;
                Ok(())
            },
        )
        .await?;
        Ok(offsets.len())
    }

    pub async fn consuming(mut self, queue: Queue) -> Result<(), Error> {
        loop {
            self.consume(&[queue], LONG_POLL).await?;
        }
    }

    pub async fn popping(mut self, queue: Queue) -> Result<(), Error> {
        loop {
            self.pop(queue, LONG_POLL).await?;
        }
    }
}
