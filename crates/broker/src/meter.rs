//! How busy the broker is.

use apogee_store::Millis;

use crate::Broker;

const WINDOW_SECONDS: u64 = 10;

/// Rates are messages a second over the last ten whole seconds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Statistics {
    pub receive_rate: f64,
    pub delivery_rate: f64,
    pub hold_rate: f64,
    pub release_rate: f64,
    /// Delayed messages and retries that are not in a queue yet.
    pub held: usize,
    /// Those of them that are past due.
    pub overdue: usize,
    pub lateness_ms: u64,
    /// Of the oldest message in any queue.
    pub first_stored_at: Option<Millis>,
    /// Messages deleted unread, ever. One counts for each group that was still to read it.
    pub missed: u64,
}

#[derive(Default)]
pub(crate) struct Meters {
    pub received: Meter,
    pub delivered: Meter,
    pub held: Meter,
    pub released: Meter,
}

impl Broker {
    pub fn statistics(&self, now: Millis) -> Statistics {
        let (Meters { received, delivered, held, released }, (overdue, lateness_ms)) =
            (&self.meters, self.holds.overdue(now));
        let queues = self.index.summaries().filter(|(_, summary, _)| summary.start < summary.end);
        Statistics {
            receive_rate: received.rate(now),
            delivery_rate: delivered.rate(now),
            hold_rate: held.rate(now),
            release_rate: released.rate(now),
            held: self.holds.len(),
            overdue,
            lateness_ms,
            first_stored_at: queues.map(|(_, summary, _)| summary.first_stored_at).min(),
            missed: self.catalog.missed,
        }
    }
}

/// A ring of `(second, count)`: the window and the second now running.
#[derive(Default)]
pub(crate) struct Meter([(u64, usize); WINDOW_SECONDS as usize + 1]);

impl Meter {
    pub fn add(&mut self, now: Millis, count: usize) {
        let second = now.0 / 1000;
        let slot = &mut self.0[(second % (WINDOW_SECONDS + 1)) as usize];
        *slot = (second, if slot.0 == second { slot.1 + count } else { count });
    }

    fn rate(&self, now: Millis) -> f64 {
        let window = (now.0 / 1000).saturating_sub(WINDOW_SECONDS)..now.0 / 1000;
        let total: usize =
            self.0.iter().filter(|(second, _)| window.contains(second)).map(|(_, count)| count).sum();
        total as f64 / WINDOW_SECONDS as f64
    }
}
