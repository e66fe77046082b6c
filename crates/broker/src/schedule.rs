//! The one scheduler: delays, retries, lease expiry, transaction checks and the broker's own chores.
//!
//! Its driver sleeps until [`Broker::next_deadline`], calls [`Broker::tick`], and runs the errands
//! that come of it, which are the work that needs the disk.

use std::collections::BTreeSet;
use std::sync::Arc;

use apogee_store::{Hold, Millis, Position, QueueKey, ShelfId};

use crate::{Broker, Burial};

/// Bounds the work of one tick, so that a burst of due messages takes turns with producers.
const WORK_PER_TICK: usize = 2048;

/// Unlike a hold, an alarm does not survive a restart; it is set again from the state that does.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Alarm {
    StageOffsets,
    ExpireMembers,
    EndReunions,
    ReportUnread,
    Rebalance(Arc<str>),
    ExpireLeases(Arc<str>, QueueKey),
    CheckTransaction(Position),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Errand {
    /// Read the hold's record, and hand it to [`Broker::release`], or `None` if retention has removed it.
    Release(Hold),
    /// Likewise, for [`Broker::review_hold`].
    Review(Hold),
    /// Read the shelf, and hand it to [`Broker::unshelve`].
    Unshelve(ShelfId),
    /// Read the message's record, and hand it to [`Broker::bury`].
    Bury(Burial),
}

#[derive(Default)]
pub(crate) struct Alarms(BTreeSet<(Millis, Alarm)>);

impl Alarms {
    pub fn set(&mut self, at: Millis, alarm: Alarm) {
        self.0.insert((at, alarm));
    }

    /// Sets the alarm for the end of the current period, so that repeated calls share one.
    pub fn set_within(&mut self, now: Millis, period_ms: u64, alarm: Alarm) {
        self.set(Millis((now + 1).0.next_multiple_of(period_ms)), alarm);
    }

    pub fn cancel(&mut self, at: Millis, alarm: Alarm) {
        self.0.remove(&(at, alarm));
    }

    fn next(&self) -> Option<Millis> {
        self.0.first().map(|&(at, _)| at)
    }
}

impl Broker {
    pub fn next_deadline(&self) -> Option<Millis> {
        if !self.leads {
            return self.holds.next_fetch();
        }
        self.holds
            .next_deadline()
            .filter(|_| !self.space.timers_wait)
            .into_iter()
            .chain(self.alarms.next())
            .min()
    }

    /// The errands must be run before the next tick.
    pub fn tick(&mut self, now: Millis) -> Vec<Errand> {
        if !self.leads {
            // With shelves left in place, it would have to remember the end of every hold on them.
            let fetch = self.holds.shelf_due(now).map(Errand::Unshelve);
            return fetch
                .into_iter()
                .chain(self.holds.due_for_review(now).into_iter().map(Errand::Review))
                .collect();
        }
        let mut errands = Vec::new();
        for _ in 0..WORK_PER_TICK {
            if self.alarms.next().is_none_or(|at| at > now) {
                break;
            }
            match self.alarms.0.pop_first().expect("just seen").1 {
                Alarm::StageOffsets => self.stage_offsets(),
                Alarm::ExpireMembers => self.expire_members(now),
                Alarm::EndReunions => self.end_reunions(now),
                Alarm::ReportUnread => self.report_unread(now),
                Alarm::Rebalance(group) => self.ask_to_rebalance(&group),
                Alarm::ExpireLeases(group, queue) => errands.extend(self.expire_leases(&group, queue, now)),
                Alarm::CheckTransaction(position) => self.check_transaction(position, now),
            }
        }
        if !self.space.timers_wait {
            errands.extend(self.holds.shelf_due(now).map(Errand::Unshelve));
            errands.extend(self.holds.take_due(now, WORK_PER_TICK).into_iter().map(Errand::Release));
        }
        errands
    }

    pub fn unshelve(&mut self, shelf: ShelfId, holds: &[Hold]) {
        self.holds.unshelve(shelf, holds);
    }
}
