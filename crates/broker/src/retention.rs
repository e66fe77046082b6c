//! Which messages have been kept long enough.
//!
//! [`Broker::plan_expiry`] notes the limits, [`Expiry::walk`] reads the index outside the broker's lock
//! to find where each queue should now start, and [`Broker::expire`] decides so. The store gives the
//! space back after the next checkpoint.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use apogee_store::{IndexEntry, Millis, Position, QueueKey, QueueOffset, TopicId};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::catalog::{Fact, Topic};
use crate::readers::Deletion;
use crate::{Broker, names};

const DEAD_LETTER_MS: u64 = 30 * 24 * 3_600_000;
/// Bounds the time that one walk keeps a checkpoint waiting.
const MESSAGES_PER_WALK: usize = 4 << 20;
/// Shared among the queues of a walk.
const ENTRIES_IN_HAND: usize = 1 << 18;

/// A topic's own limits. Its oldest messages go when either is passed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retention {
    /// Without one, the broker's applies.
    pub age_ms: Option<u64>,
    /// Of the records in all its queues together. This holds even against a group that is behind.
    pub bytes: Option<u64>,
}

pub struct Expiry {
    topics: BTreeMap<TopicId, Limits>,
    queues: Vec<Cursor>,
    /// Bytes that the disk wants, for which old messages go even if a group is still to read them.
    shortfall: u64,
    steps_left: usize,
}

struct Limits {
    name: Arc<str>,
    topic: Topic,
    stored_before: Millis,
    excess_bytes: u64,
}

struct Cursor {
    queue: QueueKey,
    /// The start so far.
    next: QueueOffset,
    saved: QueueOffset,
    /// Some group that has been seen lately is still to read from here.
    wanted_from: QueueOffset,
    /// Up to here, messages go whoever wants them, and why.
    forced: Option<(QueueOffset, Deletion)>,
    /// From `next` on, last first.
    entries: Vec<IndexEntry>,
}

impl Expiry {
    /// `read` gives from 1 to so many of a queue's saved entries, from an offset on.
    pub fn walk<E>(
        &mut self,
        mut read: impl FnMut(QueueKey, QueueOffset, usize) -> Result<Vec<IndexEntry>, E>,
    ) -> Result<(), E> {
        // What may go anyway goes first, in case that is enough.
        self.drop_oldest(false, &mut read)?;
        self.drop_oldest(true, &mut read)
    }

    /// Whether the walk stopped before it was done.
    pub fn is_partial(&self) -> bool {
        self.steps_left == 0
    }

    /// Takes messages in the log's order, across all queues, each until its first that must stay.
    fn drop_oldest<E>(
        &mut self,
        is_forcing: bool,
        read: &mut impl FnMut(QueueKey, QueueOffset, usize) -> Result<Vec<IndexEntry>, E>,
    ) -> Result<(), E> {
        let in_hand = (ENTRIES_IN_HAND / self.queues.len().max(1)).max(4);
        let mut heads: BinaryHeap<_> =
            (0..self.queues.len()).map(|place| Reverse((Position(0), place))).collect();
        while let Some(Reverse((mut position, place))) = heads.pop() {
            let cursor = &mut self.queues[place];
            let limits = self.topics.get_mut(&cursor.queue.topic).expect("each queue has its topic");
            let others_from = heads.peek().map_or(Position(u64::MAX), |Reverse((position, _))| *position);
            while cursor.next < cursor.saved && self.steps_left > 0 {
                if cursor.entries.is_empty() {
                    cursor.entries = read(cursor.queue, cursor.next, in_hand)?;
                    cursor.entries.reverse();
                }
                let entry = *cursor.entries.last().expect("a read gives at least one");
                position = entry.span().map_or(position, |span| span.position);
                if position > others_from {
                    heads.push(Reverse((position, place)));
                    break;
                }
                let (is_old, is_wanted) =
                    (entry.stored_at() < limits.stored_before, cursor.next >= cursor.wanted_from);
                let force = match () {
                    () if is_old && !is_wanted => None,
                    () if is_forcing && limits.excess_bytes > 0 => Some(Deletion::OverSize),
                    () if is_forcing && is_old && self.shortfall > 0 => Some(Deletion::DiskShort),
                    () => break,
                };
                let bytes = entry.span().map_or(0, |span| span.length.into());
                limits.excess_bytes = limits.excess_bytes.saturating_sub(bytes);
                (self.shortfall, self.steps_left) =
                    (self.shortfall.saturating_sub(bytes), self.steps_left - 1);
                cursor.next = cursor.next + 1;
                cursor.forced = force.map(|why| (cursor.next, why)).or(cursor.forced);
                cursor.entries.pop();
            }
        }
        Ok(())
    }
}

impl Broker {
    fn age_limit_ms(&self, name: &str, topic: &Topic) -> u64 {
        let least = if names::holds_dead_letters(name) { DEAD_LETTER_MS } else { 0 };
        topic.config.retention.age_ms.unwrap_or(self.settings.retention_ms.max(least))
    }

    /// A checkpoint must have all earlier expiries.
    pub fn plan_expiry(&self, now: Millis) -> Expiry {
        let mut contents = HashMap::<_, (u64, Millis)>::default();
        for (queue, summary, _) in self.index.summaries().filter(|(_, it, _)| it.start < it.end) {
            let (bytes, oldest) = contents.entry(queue.topic).or_insert((0, summary.first_stored_at));
            (*bytes, *oldest) = (*bytes + summary.bytes, summary.first_stored_at.min(*oldest));
        }
        let over_limit = self.catalog.topics.iter().filter_map(|(name, topic)| {
            let &(bytes, oldest) = contents.get(&topic.id)?;
            let stored_before = Millis(now - Millis(self.age_limit_ms(name, topic)));
            let excess_bytes = bytes.saturating_sub(topic.config.retention.bytes.unwrap_or(u64::MAX));
            let limits = || Limits { name: name.clone(), topic: *topic, stored_before, excess_bytes };
            (excess_bytes > 0 || oldest < stored_before).then(|| (topic.id, limits()))
        });
        let topics: BTreeMap<_, _> = over_limit.collect();

        let (readers, shortfall) = (self.readers(|topic| topics.contains_key(&topic)), self.space.shortfall);
        let cursors = self.index.summaries().filter_map(|(queue, summary, saved)| {
            let Limits { name, stored_before, excess_bytes, .. } = topics.get(&queue.topic)?;
            let (next, wanted_from) = (summary.start, self.wanted_from(&readers, name, queue, now));
            let has_old = summary.first_stored_at < *stored_before && (next < wanted_from || shortfall > 0);
            let cursor = Cursor { queue, next, saved, wanted_from, forced: None, entries: Vec::new() };
            (next < saved && (has_old || *excess_bytes > 0)).then_some(cursor)
        });
        let mut queues: Vec<_> = cursors.collect();
        queues.sort_unstable_by_key(|cursor| cursor.queue);
        Expiry { topics, queues, shortfall, steps_left: MESSAGES_PER_WALK }
    }

    /// Says whether any message went.
    pub fn expire(&mut self, Expiry { topics, queues, .. }: Expiry, now: Millis) -> bool {
        let readers = self.readers(|topic| topics.contains_key(&topic));
        let mut any = false;
        for cursors in queues.chunk_by(|one, next| one.queue.topic == next.queue.topic) {
            let Limits { name, topic, .. } = &topics[&cursors[0].queue.topic];
            // During the walk, limits may have been raised and groups moved back.
            if self.catalog.topics.get(name).is_none_or(|it| (it.id, it.config) != (topic.id, topic.config)) {
                continue;
            }
            let (mut starts, mut why) = (Vec::new(), Deletion::Expired);
            for &Cursor { queue, next, forced, .. } in cursors {
                let forced_until = forced.map(|(until, _)| until).unwrap_or_default();
                let start = next.min(self.wanted_from(&readers, name, queue, now).max(forced_until));
                starts.extend((start > self.index.offsets(queue).start).then_some((queue, start)));
                why = forced.map_or(why, |(_, why)| why);
            }
            if !starts.is_empty() {
                self.count_unread(&readers, name, &starts, why, now);
                self.decide(Fact::Expired { starts });
                // An ordered consumer may have been waiting for a lease that has just ended.
                self.wake(crate::WatchKey::Topic(topic.id));
                any = true;
            }
        }
        any
    }
}
