//! Drives the broker's scheduler.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use apogee_store::{Hold, Millis, StoreError};

use super::{Engine, Ticket};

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
            let releasing = engine.clone();
            let round = tokio::task::spawn_blocking(move || (release(&releasing, &mut due), due));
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

/// Releases from the front of `due` until the batch is full, and gives the ticket to wait for.
fn release(engine: &Engine, due: &mut VecDeque<Hold>) -> Result<Option<Ticket>, StoreError> {
    let mut buffer = Vec::new();
    while let Some(hold) = due.pop_front() {
        let record = engine.reader.known_record(hold.position, &mut buffer)?;
        let mut broker = engine.lock();
        broker.release(hold, record, now());
        if broker.is_backlogged() {
            break;
        }
    }
    Ok(engine.lock().ticket())
}
