//! How busy the broker is.

use apogee_store::Millis;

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
    pub first_stored_at: Option<Millis>,
}

#[derive(Default)]
pub(crate) struct Meters {
    pub received: Meter,
    pub delivered: Meter,
    pub held: Meter,
    pub released: Meter,
    pub first_stored_at: Option<Millis>,
}

impl Meters {
    pub fn since(first_stored_at: Option<Millis>) -> Self {
        Self { first_stored_at, ..Self::default() }
    }

    pub fn read(&self, now: Millis, held: usize, (overdue, lateness_ms): (usize, u64)) -> Statistics {
        Statistics {
            receive_rate: self.received.rate(now),
            delivery_rate: self.delivered.rate(now),
            hold_rate: self.held.rate(now),
            release_rate: self.released.rate(now),
            held,
            overdue,
            lateness_ms,
            first_stored_at: self.first_stored_at,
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
