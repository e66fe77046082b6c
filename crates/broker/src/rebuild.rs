//! Replaying a log that has gaps, to fill empty indexes.
//!
//! Up to the base, the state is known and only the indexes are wanted; retention has removed some
//! records there, and left others that nothing needs. After a repair, any record at all may be missing.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use apogee_store::message::Message;
use apogee_store::{
    Base, Content, Envelope, Hold, Millis, Placement, Position, QueueKey, QueueOffset, Record, Settled,
};
use foldhash::{HashMap, HashSet};

use crate::catalog::{Fact, Topic};
use crate::transactions::is_half;
use crate::{Broker, TopicConfig};

pub(crate) struct Rebuild {
    base: Position,
    settled: Settled,
    /// Where each queue ended at the base. Empty once that is passed.
    ends: Vec<(QueueKey, QueueOffset)>,
    /// Pending at the base, and neither found nor ended since.
    unfound: BTreeSet<Hold>,
    /// Ended before the base, though the shelves on disk still had them.
    unshelved: BTreeSet<Hold>,
    holes: Vec<(QueueKey, Range<QueueOffset>)>,
    adopted: BTreeSet<Arc<str>>,
}

/// What a rebuild knows to be missing.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Losses {
    /// By topic and queue, sorted. Consumers pass over these offsets.
    pub messages: Vec<(Arc<str>, u32, Range<QueueOffset>)>,
    /// Timers, retries and undecided transactions. Those of deleted topics may be among them.
    pub holds: Vec<Hold>,
    /// Topics whose settings are gone, and which were made again for the sake of their messages.
    pub topics: Vec<Arc<str>>,
}

impl Broker {
    pub(crate) fn begin_rebuild(&mut self, base: &Base) {
        let (mut unfound, unshelved) = self.holds.clear();
        unfound
            .extend(self.transactions.spans().map(|it| Hold { due: Hold::UNDECIDED, position: it.position }));
        self.rebuild = Some(Rebuild {
            base: base.point.position,
            settled: base.settled.clone(),
            ends: base.queues.iter().map(|(queue, summary)| (*queue, summary.end)).collect(),
            unfound,
            unshelved,
            holes: Vec::new(),
            adopted: BTreeSet::new(),
        });
    }

    /// These were on shelves at the base, and count as lost unless the rebuild finds them.
    pub fn expect_holds(&mut self, holds: Vec<Hold>) {
        let Rebuild { unfound, unshelved, .. } = self.rebuilding();
        unfound.extend(holds.into_iter().filter(|hold| !unshelved.contains(hold)));
    }

    fn rebuilding(&mut self) -> &mut Rebuild {
        self.rebuild.as_mut().expect("a rebuild has begun")
    }

    /// Says whether `position` is still before the base.
    pub(crate) fn advance_rebuild(&mut self, position: Position) -> bool {
        let Some(rebuild) = &mut self.rebuild else { return false };
        let is_before = position < rebuild.base;
        if !is_before {
            for (queue, end) in std::mem::take(&mut rebuild.ends) {
                self.leave_holes(queue, end, self.staging.last_stored_at);
            }
        }
        is_before
    }

    pub(crate) fn leave_holes(&mut self, queue: QueueKey, end: QueueOffset, stored_at: Millis) {
        let holes = self.index.skip_to(queue, end, stored_at);
        self.rebuilding().holes.extend((!holes.is_empty()).then_some((queue, holes)));
    }

    /// As [`Broker::follow`], for a record that may be a leftover, or may come after a gap.
    pub(crate) fn refollow(&mut self, record: Record, is_before_base: bool) {
        let message = match record.content {
            Content::Message(envelope, message) => Some((envelope, message)),
            _ => None,
        };
        if let Some((envelope, message)) = message.filter(|_| !is_before_base) {
            self.adopt_topic(envelope, &message);
        }
        let has_topic =
            message.is_none_or(|(envelope, message)| self.catalog.topic_of(envelope, &message).is_some());

        if let Some((hold, begins)) = record.hold() {
            self.rebuilding().unfound.remove(&hold);
            let counts = match is_half(hold.due) {
                true => !is_before_base && (begins || self.transactions.is_open(hold.position)),
                false => has_topic && !self.rebuilding().settled.covers(hold),
            };
            if counts {
                self.follow_hold(&record);
            }
        }
        let Some((envelope, message)) = message.filter(|_| has_topic) else { return };
        let (queue, offset) =
            (QueueKey { topic: envelope.topic, queue: message.queue }, message.queue_offset);
        if !matches!(envelope.placement, Placement::Held { .. }) {
            if QueueOffset(offset) < self.index.offsets(queue).start {
                return;
            }
            self.leave_holes(queue, QueueOffset(offset), Millis(message.stored_at_ms));
        }
        self.follow_message(record.span, envelope, &message);
    }

    /// No message follows its topic's deletion, so one with no topic shows that a fact is lost.
    fn adopt_topic(&mut self, envelope: Envelope, message: &Message) {
        let known = self.catalog.topics.get(message.topic).copied();
        let is_adopted = self.rebuilding().adopted.contains(message.topic);
        let needs_queue = |topic: Topic| is_adopted && topic.config.read_queues <= message.queue;
        if known
            .is_none_or(|topic| topic.id < envelope.topic || topic.id == envelope.topic && needs_queue(topic))
        {
            let name: Arc<str> = message.topic.into();
            let (id, config) = (envelope.topic, TopicConfig::with_queues(message.queue + 1));
            let topic =
                Topic { id, config, created_at: Millis(message.stored_at_ms), first_subscribed_at: None };
            self.rebuilding().adopted.insert(name.clone());
            self.catalog.apply(Fact::Topic { name, topic });
        }
    }

    /// Makes the state agree with what was found, once the whole log is replayed.
    pub fn finish_rebuild(&mut self) -> Losses {
        if self.rebuild.is_none() {
            return Losses::default();
        }
        let leases = self.catalog.groups.values().flat_map(|group| &group.leases);
        for (queue, next) in Vec::from_iter(leases.map(|(queue, leases)| (*queue, leases.next))) {
            self.leave_holes(queue, next, self.staging.last_stored_at);
        }
        let Rebuild { unfound, mut holes, adopted, .. } = self.rebuild.take().expect("just seen");
        unfound
            .iter()
            .filter(|hold| is_half(hold.due))
            .for_each(|hold| self.transactions.forget(hold.position));

        let names: HashMap<_, _> =
            self.catalog.topics.iter().map(|(name, it)| (it.id, name.clone())).collect();
        let ids: HashSet<_> = self.index.summaries().map(|(queue, ..)| queue.topic).collect();
        self.catalog.unsaved.deleted_topics.extend(ids.into_iter().filter(|id| !names.contains_key(id)));
        holes.retain_mut(|(queue, offsets)| {
            offsets.start = offsets.start.max(self.index.offsets(*queue).start);
            names.contains_key(&queue.topic) && !offsets.is_empty()
        });
        self.catalog.end_leases(&holes);

        let name = |(queue, offsets): (QueueKey, _)| (names[&queue.topic].clone(), queue.queue, offsets);
        let mut messages: Vec<_> = holes.into_iter().map(name).collect();
        messages
            .sort_by_key(|(topic, queue, offsets): &(_, _, Range<_>)| (topic.clone(), *queue, offsets.start));
        let topics = adopted.into_iter().filter(|name| self.catalog.topics.contains_key(name)).collect();
        Losses { messages, holds: unfound.into_iter().collect(), topics }
    }
}
