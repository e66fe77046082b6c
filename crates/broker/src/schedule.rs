//! The one scheduler: held messages that come due, and the broker's own chores.
//!
//! Its driver sleeps until [`Broker::next_deadline`], calls [`Broker::tick`], reads the records that
//! the returned holds name, and hands each to [`Broker::release`].

use std::collections::BTreeSet;
use std::sync::Arc;

use apogee_store::message::Message;
use apogee_store::{Content, Envelope, Hold, Millis, Placement, Record};

use crate::Broker;
use crate::retry::with_lasting_id;

/// Bounds the work of one tick, so that a burst of due messages takes turns with producers.
const RELEASES_PER_TICK: usize = 512;

/// A chore. Unlike a hold, it does not survive a restart.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Alarm {
    StageOffsets,
    ExpireMembers,
    EndReunions,

    Rebalance(Arc<str>),
}

pub(crate) struct Schedule {
    waiting: BTreeSet<Hold>,
    /// Handed out by a tick. They are still held until their release is committed.
    releasing: BTreeSet<Hold>,
    alarms: BTreeSet<(Millis, Alarm)>,
}

impl Schedule {
    pub fn with_holds(holds: Vec<Hold>) -> Self {
        Self { waiting: holds.into_iter().collect(), releasing: BTreeSet::new(), alarms: BTreeSet::new() }
    }

    pub fn holds(&self) -> Vec<Hold> {
        self.releasing.iter().chain(&self.waiting).copied().collect()
    }

    pub fn len(&self) -> usize {
        self.waiting.len() + self.releasing.len()
    }

    /// How many holds are past due, and by how many milliseconds the oldest is.
    pub fn overdue(&self, now: Millis) -> (usize, u64) {
        let mut overdue = self.waiting.iter().take_while(|hold| hold.due < now).peekable();
        let lateness = overdue.peek().map_or(0, |hold| now - hold.due);
        (overdue.count(), lateness)
    }

    pub fn is_held(&self, hold: Hold) -> bool {
        self.waiting.contains(&hold) || self.releasing.contains(&hold)
    }

    pub fn hold(&mut self, hold: Hold) {
        self.waiting.insert(hold);
    }

    pub fn end(&mut self, hold: Hold) {
        let was_held = self.releasing.remove(&hold) || self.waiting.remove(&hold);
        assert!(was_held, "the log released a message twice");
    }

    pub fn set_alarm(&mut self, at: Millis, alarm: Alarm) {
        self.alarms.insert((at, alarm));
    }

    /// Sets the alarm for the end of the current period, so that repeated calls share one.
    pub fn set_alarm_within(&mut self, now: Millis, period_ms: u64, alarm: Alarm) {
        self.set_alarm(Millis((now + 1).0.next_multiple_of(period_ms)), alarm);
    }
}

impl Broker {
    pub fn next_deadline(&self) -> Option<Millis> {
        let Schedule { waiting, alarms, .. } = &self.schedule;
        waiting.first().map(|hold| hold.due).into_iter().chain(alarms.first().map(|&(at, _)| at)).min()
    }

    /// Does the chores that are due, and gives the holds that are.
    pub fn tick(&mut self, now: Millis) -> Vec<Hold> {
        while self.schedule.alarms.first().is_some_and(|&(at, _)| at <= now) {
            match self.schedule.alarms.pop_first().expect("just seen").1 {
                Alarm::StageOffsets => self.stage_offsets(),
                Alarm::ExpireMembers => self.expire_members(now),
                Alarm::EndReunions => self.end_reunions(),
                Alarm::Rebalance(group) => self.ask_to_rebalance(&group),
            }
        }
        let Schedule { waiting, releasing, .. } = &mut self.schedule;
        let due: Vec<_> =
            waiting.iter().take_while(|hold| hold.due <= now).take(RELEASES_PER_TICK).copied().collect();
        for hold in &due {
            waiting.remove(hold);
            releasing.insert(*hold);
        }
        due
    }

    /// Stages the held message in `record` for its queue.
    pub fn release(&mut self, hold: Hold, record: Record, now: Millis) {
        let Content::Message(envelope, message) = record.content else { panic!("a hold names a fact") };
        assert!(record.span.position == hold.position && self.schedule.releasing.contains(&hold));
        let properties = &*with_lasting_id(&message);
        let envelope = Envelope { placement: Placement::Released(hold), ..envelope };
        self.stage_message(envelope, Message { properties, ..message }, now);
        self.meters.released.add(now, 1);
    }
}
