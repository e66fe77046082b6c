//! Drives the broker's scheduler.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use apogee_broker::Errand;
use apogee_store::{Millis, StoreError};

use super::{ColdError, Engine, Ticket};
use crate::offload::Offload;

/// Deadlines are on the wall clock, which can be set forward while we sleep.
const LONGEST_SLEEP_MS: u64 = 1000;

/// What the engine reads the time from.
pub type Clock = Arc<dyn Fn() -> Millis + Send + Sync>;

pub fn now() -> Millis {
    Millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64)
}

/// Runs until the engine ends. No errand is under way when it returns.
pub async fn run(engine: Arc<Engine>, pool: Arc<dyn Offload>) {
    while !engine.ended.is_cancelled() {
        let (mut due, deadline) = {
            let mut broker = engine.lock();
            let due = VecDeque::from(broker.tick(engine.now()));
            broker.core.armed = broker.next_deadline();
            (due, broker.core.armed)
        };
        if due.is_empty() {
            let pause =
                deadline.map_or(LONGEST_SLEEP_MS, |deadline| LONGEST_SLEEP_MS.min(deadline - engine.now()));
            let woken = tokio::time::timeout(Duration::from_millis(pause), engine.deadline_moved.notified());
            engine.ended.run_until_cancelled(woken).await;
        }
        while !due.is_empty() && !engine.ended.is_cancelled() {
            let (runner, outcome);
            runner = engine.clone();
            (outcome, due) = pool.run(move || (runner.run_errands(&mut due), due)).await;
            match outcome {
                Ok(Some(ticket)) => drop(engine.ended.run_until_cancelled(ticket.committed()).await),
                Ok(None) => {}
                Err(error) => engine.fail(error),
            }
        }
    }
}

impl Engine {
    /// Runs errands from the front of `due` until the batch is full, and gives the ticket to wait for.
    pub fn run_errands(&self, due: &mut VecDeque<Errand>) -> Result<Option<Ticket>, StoreError> {
        let mut buffer = Vec::new();
        while let Some(errand) = due.pop_front() {
            match self.run_errand(errand, &mut buffer) {
                Ok(true) => {}
                Ok(false) => break,
                Err(ColdError::Refused(refusal)) => {
                    tracing::warn!("a dead letter stays in its queue: {refusal}")
                }
                Err(ColdError::Store(damaged @ StoreError::Damaged(_))) => {
                    tracing::error!("a message that is due cannot be delivered: {damaged}");
                }
                Err(ColdError::Store(error)) => return Err(error),
            }
        }
        Ok(self.lock().ticket())
    }

    /// Says whether the batch has room for more.
    fn run_errand(&self, errand: Errand, buffer: &mut Vec<u8>) -> Result<bool, ColdError> {
        let broker = match errand {
            Errand::Release(hold) => {
                let (record, mut broker) = (self.surviving_record(hold.position, buffer)?, self.lock());
                broker.release(hold, record, self.now());
                broker
            }
            Errand::Review(hold) => {
                let (record, mut broker) = (self.surviving_record(hold.position, buffer)?, self.lock());
                broker.review_hold(hold, record);
                broker
            }
            Errand::Unshelve(shelf) => {
                let (holds, mut broker) = (self.store.checkpoints.shelf(shelf)?, self.lock());
                broker.unshelve(shelf, &holds);
                broker
            }
            Errand::Bury(burial) => self.bury(&burial, buffer).map(|()| self.lock())?,
        };
        Ok(!broker.is_backlogged())
    }
}
