//! Pulls: the consumer names the queue and the offset.

use std::ops::Range;

use apogee_store::{Millis, QueueOffset, Span};

use crate::error::refuse;
use crate::{Broker, Detour, Reading, WatchKey, names};

#[derive(Debug, Clone)]
pub struct Pull {
    pub reading: Reading,
    pub queue: u32,
    /// `None` for a negative one, which is before any queue's start.
    pub offset: Option<QueueOffset>,
    /// The group's offset in this queue. [`Broker::pull`] takes it, so that a pull that is tried
    /// again cannot undo a later commit.
    pub commit: Option<QueueOffset>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pulled {
    pub found: Found,
    /// Where the next pull should begin.
    pub next: QueueOffset,
    /// The offsets that hold a message.
    pub stored: Range<QueueOffset>,
    /// It may follow from staged decisions, and so must wait for their commit.
    pub is_tentative: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Found {
    /// At least one, in order.
    Messages(Vec<Span>),
    /// The filter wanted none of those up to `next`.
    NoMatch,
    /// There is nothing to read now. The pull can wait for this.
    Nothing(WatchKey),
    /// The offset is not in the queue, or the group's was reset.
    Moved,
}

impl Broker {
    pub fn pull(&mut self, pull: &mut Pull, now: Millis) -> Result<Pulled, Detour> {
        let Reading { group, topic: name, connection, .. } = &pull.reading;
        let topic = self.admit_reading(&pull.reading, Some(pull.queue), now)?;
        let stored = self.queue_offsets(name, pull.queue);
        let answer =
            |found, next, is_tentative| Ok(Pulled { found, next, stored: stored.clone(), is_tentative });
        if let Some(target) = self.redirect_to_reset(group, name, pull.queue, pull.offset, now) {
            return answer(Found::Moved, target, true);
        }
        let queue = topic.map(|topic| topic.queue(pull.queue));
        if let Some(queue) = queue {
            self.members.note_reader(group, queue, *connection);
            self.note_pull(*connection, group, queue);
            if let Some(offset) = pull.commit.take() {
                self.move_offset(group, queue, offset, now)?;
            }
        }
        let start = pull.offset.unwrap_or_default().clamp(stored.start, stored.end);
        if Some(start) != pull.offset {
            return answer(Found::Moved, start, false);
        }
        let Some(queue) = queue.filter(|_| !self.must_hear_from_members(&pull.reading)) else {
            return answer(Found::Nothing(WatchKey::Change), start, false);
        };
        if self.filter_for(&pull.reading).is_none() && names::retrying_group(name).is_none() {
            refuse!(NoSubscription, "group {group} has not subscribed to {name}; send a heartbeat first");
        }
        if start == stored.end {
            return answer(Found::Nothing(WatchKey::Queue(queue)), start, false);
        }

        let disputed =
            self.members.roster(group).is_some_and(|roster| roster.rival_filters.contains_key(&**name));
        let ordered = disputed && self.ordered_consumer(group, now).is_some();
        let room = pull.reading.room_after(&[]).expect("an empty answer has room");
        let wanted = self.scan(&pull.reading, queue, start, room, ordered)?;
        pull.reading.verdicts = None;
        self.meters.delivered.add(now, wanted.picks.len());
        let found = if !wanted.picks.is_empty() {
            Found::Messages(wanted.picks.into_iter().map(|(_, span)| span).collect())
        } else if wanted.next == start {
            Found::Nothing(WatchKey::Change)
        } else {
            Found::NoMatch
        };
        answer(found, wanted.next, disputed)
    }
}
