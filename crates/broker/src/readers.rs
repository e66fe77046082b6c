//! Which groups are still to read a queue, and the account of what was deleted before they did.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use apogee_store::{Millis, QueueKey, QueueOffset, TopicId};

use crate::catalog::Fact;
use crate::schedule::Alarm;
use crate::{Broker, Role, StartPolicy, names};

/// A group that has been away for longer no longer keeps messages past their age.
const FORGOTTEN_MS: u64 = 14 * 24 * 3_600_000;
/// How often a group's presence is logged.
const SEEN_STEP_MS: u64 = 3_600_000;
/// A group cannot be seen while the broker is down, so after a start all get this long to come back.
const RETURN_MS: u64 = 600_000;
const REPORT_MS: u64 = 60_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Deletion {
    Expired,
    OverSize,
    DiskShort,
    TopicDeleted,
}

/// For some topics, the groups that subscribe or have an offset.
pub(crate) type Readers = BTreeMap<TopicId, BTreeSet<Arc<str>>>;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Miss {
    topic: Arc<str>,
    group: Option<Arc<str>>,
    why: Deletion,
}

/// Deletions that the log has not mentioned yet.
#[derive(Default)]
pub(crate) struct Unreported {
    counts: BTreeMap<Miss, u64>,
    reported_at: Millis,
}

impl Broker {
    pub(crate) fn note_seen(&mut self, group: &str, now: Millis) {
        if self.catalog.groups[group].seen_at.0.abs_diff(now.0) >= SEEN_STEP_MS {
            self.decide(Fact::Seen { group: self.catalog.group_name(group), at: now });
        }
    }

    pub(crate) fn readers(&self, is_wanted: impl Fn(TopicId) -> bool) -> Readers {
        let mut readers = Readers::new();
        for (name, group) in self.catalog.groups.iter().filter(|(name, _)| &***name != names::TOOLS_GROUP) {
            let subscribed =
                group.subscriptions.keys().filter_map(|topic| Some(self.catalog.topics.get(topic)?.id));
            for topic in
                subscribed.chain(group.offsets.keys().map(|queue| queue.topic)).filter(|&it| is_wanted(it))
            {
                readers.entry(topic).or_default().insert(name.clone());
            }
        }
        readers
    }

    /// Each group with the first offset that it is still to read. Where a broadcaster is, only it knows.
    fn places<'a>(
        &'a self,
        readers: &'a Readers,
        topic: &'a str,
        queue: QueueKey,
    ) -> impl Iterator<Item = (&'a Arc<str>, QueueOffset)> {
        readers.get(&queue.topic).into_iter().flatten().filter_map(move |name| {
            let group = &self.catalog.groups[name];
            let first = || match group.subscriptions.get(topic)? {
                it if it.role == Role::Broadcast => None,
                it if it.role == Role::Push(StartPolicy::First) => Some(QueueOffset(0)),
                it => Some(it.last_starts.get(queue.queue as usize).copied().unwrap_or_default()),
            };
            Some((name, group.offsets.get(&queue).copied().or_else(first)?))
        })
    }

    /// The first offset that a group which has been seen lately is still to read.
    pub(crate) fn wanted_from(
        &self,
        readers: &Readers,
        topic: &str,
        queue: QueueKey,
        now: Millis,
    ) -> QueueOffset {
        let is_remembered = |group: &str| {
            now - self.catalog.groups[group].seen_at < FORGOTTEN_MS + SEEN_STEP_MS
                || now - self.started_at < RETURN_MS
                || self.members.roster(group).is_some()
        };
        let places = self.places(readers, topic, queue).filter(|(group, _)| is_remembered(group));
        places.map(|(_, place)| place).min().unwrap_or(QueueOffset(u64::MAX))
    }

    /// The topic's queues are about to lose all before these starts.
    pub(crate) fn count_unread(
        &mut self,
        readers: &Readers,
        topic: &Arc<str>,
        starts: &[(QueueKey, QueueOffset)],
        why: Deletion,
        now: Millis,
    ) {
        let mut counts = BTreeMap::<_, u64>::new();
        for &(queue, new_start) in starts {
            let start = self.index.offsets(queue).start;
            let places =
                self.places(readers, topic, queue).map(|(group, place)| (Some(group.clone()), place));
            for (group, place) in places.chain((!readers.contains_key(&queue.topic)).then_some((None, start)))
            {
                *counts.entry(group).or_default() += new_start - start.max(place);
            }
        }
        for (group, count) in counts.into_iter().filter(|&(_, count)| count > 0) {
            *self
                .unreported
                .counts
                .entry(Miss { topic: topic.clone(), group: group.clone(), why })
                .or_default() += count;
            self.decide(Fact::Missed { group, count });
            self.alarms.set(
                now.max(self.unreported.reported_at + REPORT_MS).min(now + REPORT_MS),
                Alarm::ReportUnread,
            );
        }
    }

    pub(crate) fn report_unread(&mut self, now: Millis) {
        for (Miss { topic, group, why }, count) in std::mem::take(&mut self.unreported.counts) {
            self.unreported.reported_at = now;
            let reader =
                group.as_ref().map_or("no group had".into(), |group| format!("group {group} had not"));
            let cause = match why {
                Deletion::Expired if group.is_none() => "they were past their age",
                Deletion::Expired => "they were past their age, and the group has not been seen for 14 days",
                Deletion::OverSize => "the topic was over its retention.bytes",
                Deletion::DiskShort => "they were past their age, and the disk is short of space",
                Deletion::TopicDeleted => "the topic was deleted",
            };
            tracing::warn!("deleted {count} messages of topic {topic} that {reader} read: {cause}");
        }
    }

    /// How many messages were deleted before this group had read them.
    pub fn missed_by(&self, group: &str) -> u64 {
        self.catalog.groups.get(group).map_or(0, |group| group.missed)
    }
}
