//! Drives the broker's scheduler.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use apogee_broker::Errand;
use apogee_store::{Millis, StoreError};

use super::{ColdError, Engine, Ticket};

/// Deadlines are on the wall clock, which can be set forward while we sleep.
const LONGEST_SLEEP_MS: u64 = 1000;

pub fn now() -> Millis {
    Millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64)
}

pub async fn run(engine: Arc<Engine>) {
    loop {
        let (mut due, deadline) = {
            let mut broker = engine.lock();
            let due = VecDeque::from(broker.tick(now()));
            broker.core.armed = broker.next_deadline();
            (due, broker.core.armed)
        };
        if due.is_empty() {
            let pause = deadline.map_or(LONGEST_SLEEP_MS, |deadline| LONGEST_SLEEP_MS.min(deadline - now()));
            let _ =
                tokio::time::timeout(Duration::from_millis(pause), engine.deadline_moved.notified()).await;
            continue;
        }
        while !due.is_empty() {
            let runner = engine.clone();
            let round = tokio::task::spawn_blocking(move || (run_errands(&runner, &mut due), due));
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

/// Runs errands from the front of `due` until the batch is full, and gives the ticket to wait for.
fn run_errands(engine: &Engine, due: &mut VecDeque<Errand>) -> Result<Option<Ticket>, StoreError> {
    let mut buffer = Vec::new();
    while !engine.lock().is_backlogged()
        && let Some(errand) = due.pop_front()
    {
        match engine.run_errand(errand, &mut buffer) {
            Ok(()) => {}
            Err(ColdError::Refused(refusal)) => tracing::warn!("a dead letter stays in its queue: {refusal}"),
            Err(ColdError::Store(error)) => return Err(error),
        }
    }
    Ok(engine.lock().ticket())
}
