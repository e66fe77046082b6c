//! Drives the broker's scheduler.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use apogee_broker::Errand;
use apogee_store::{Millis, StoreError};

use super::{ColdError, Engine, Ticket};

/// Deadlines are on the wall clock, which can be set forward while we sleep.
const LONGEST_SLEEP_MS: u64 = 1000;

/// What the engine reads the time from.
pub type Clock = Box<dyn Fn() -> Millis + Send + Sync>;

pub fn now() -> Millis {
    Millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64)
}

pub async fn run(engine: Arc<Engine>) {
    loop {
        let (mut due, deadline) = {
            let mut broker = engine.lock();
            let due = VecDeque::from(broker.tick(engine.now()));
            broker.core.armed = broker.next_deadline();
            (due, broker.core.armed)
        };
        if due.is_empty() {
            let pause =
                deadline.map_or(LONGEST_SLEEP_MS, |deadline| LONGEST_SLEEP_MS.min(deadline - engine.now()));
            let _ =
                tokio::time::timeout(Duration::from_millis(pause), engine.deadline_moved.notified()).await;
            continue;
        }
        while !due.is_empty() {
            let runner = engine.clone();
            let round = tokio::task::spawn_blocking(move || (runner.run_errands(&mut due), due));
            let Ok((outcome, rest)) = round.await else { return };
            due = rest;
            match outcome {
                Ok(Some(ticket)) => ticket.committed().await,
                Ok(None) => {}
                Err(error) => return engine.fail(error),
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
            Errand::Unshelve(shelf) => {
                let (holds, mut broker) = (self.checkpoints.shelf(shelf)?, self.lock());
                broker.unshelve(shelf, &holds);
                broker
            }
            Errand::Bury(burial) => self.bury(&burial, buffer).map(|()| self.lock())?,
        };
        Ok(!broker.is_backlogged())
    }
}
