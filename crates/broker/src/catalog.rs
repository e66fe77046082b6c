//! Topics and groups: the state that [`Fact`]s build.
//!
//! These types are written to the log and to checkpoints by position, not by name. Changing a field,
//! or adding a variant anywhere but last, changes the format.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use apogee_store::message::Message;
use apogee_store::{Envelope, Millis, QueueKey, QueueOffset, Span, TopicId};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::leases::{Leases, Terms};
use crate::locks::Lock;
use crate::resets::PendingReset;
use crate::{Filter, Retention};

/// RocketMQ's permission bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Permission(pub u8);

impl Permission {
    const READ: u8 = 4;
    const WRITE: u8 = 2;
    /// Marks the topic whose route producers borrow.
    pub(crate) const INHERIT: u8 = 1;
    pub const READ_WRITE: Self = Self(Self::READ | Self::WRITE);

    pub fn reads(self) -> bool {
        self.0 & Self::READ != 0
    }

    pub fn writes(self) -> bool {
        self.0 & Self::WRITE != 0
    }

    pub fn without_write(self) -> Self {
        Self(self.0 & !Self::WRITE)
    }

    pub fn within(self, broker: Self) -> Self {
        Self(self.0 & (broker.0 | Self::INHERIT))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicConfig {
    pub read_queues: u32,
    pub write_queues: u32,
    pub permission: Permission,
    /// Each queue is a level of priority, and POP serves the highest first.
    pub by_priority: bool,
    pub retention: Retention,
}

impl TopicConfig {
    pub const fn with_queues(queues: u32) -> Self {
        Self {
            read_queues: queues,
            write_queues: queues,
            permission: Permission::READ_WRITE,
            by_priority: false,
            retention: Retention { age_ms: None, bytes: None },
        }
    }

    pub(crate) fn queues(&self) -> u32 {
        self.read_queues.max(self.write_queues)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Topic {
    pub id: TopicId,
    pub config: TopicConfig,
    pub created_at: Millis,
    pub first_subscribed_at: Option<Millis>,
}

impl Topic {
    pub fn queue(&self, queue: u32) -> QueueKey {
        QueueKey { topic: self.id, queue }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupConfig {
    pub may_consume: bool,
    pub may_broadcast: bool,
    /// For clients that do not state their own limit.
    pub max_retries: u32,
}

impl Default for GroupConfig {
    fn default() -> Self {
        Self { may_consume: true, may_broadcast: true, max_retries: 16 }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Group {
    pub config: GroupConfig,
    /// By topic name, since a group can subscribe before its topic exists.
    pub subscriptions: HashMap<Arc<str>, Subscription>,
    pub offsets: HashMap<QueueKey, QueueOffset>,
    /// The client ids that share its queues, for the time just after a restart.
    pub members: BTreeSet<Arc<str>>,
    pub locks: HashMap<QueueName, Lock>,
    pub resets: HashMap<QueueName, PendingReset>,
    /// No table here is empty.
    pub leases: HashMap<QueueKey, Leases>,
    #[serde(skip)]
    pub lease_alarms: HashMap<QueueKey, Millis>,
    /// The topics that it is assigned to POP, not to pull.
    pub pop_topics: BTreeSet<Arc<str>>,
    /// It may have been seen a little later.
    pub seen_at: Millis,
    /// Messages that were deleted before it had read them.
    pub missed: u64,
}

/// A queue as clients know it, which outlasts the deletion of its topic.
pub(crate) type QueueName = (Arc<str>, u32);

impl Group {
    fn change_leases(&mut self, queue: QueueKey, change: impl FnOnce(&mut Leases)) {
        let next = || self.offsets.get(&queue).copied().unwrap_or_default();
        let leases = self.leases.entry(queue).or_insert_with(|| Leases::from(next()));
        change(leases);
        self.offsets.insert(queue, leases.done_until());
        if leases.by_offset.is_empty() {
            self.leases.remove(&queue);
        }
    }

    /// Only a running consumer has a place of its own to be moved from.
    fn await_reset(&mut self, queue: QueueName, target: QueueOffset) {
        if !self.members.is_empty() && !self.pop_topics.contains(&queue.0) {
            self.resets.insert(queue, PendingReset { target, told: false });
        }
    }
}

/// How a group's members share its messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// The members divide the queues, and their library pulls for them.
    Push(StartPolicy),
    /// The members divide the queues, and the application pulls.
    Pull,
    /// Every member reads every queue and keeps its own offsets.
    Broadcast,
}

/// Where a group that has no offset yet wants to begin.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum StartPolicy {
    First,
    Last,
    /// At a time that only the client knows.
    Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Subscription {
    pub filter: Filter,
    /// Its members have different filters, so `filter` does not speak for all of them.
    pub contested: bool,
    pub role: Role,
    /// For each queue that existed when the group first subscribed, where [`StartPolicy::Last`] begins.
    pub last_starts: Vec<QueueOffset>,
}

/// A change to the catalog, as the log holds it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Fact {
    Topic {
        name: Arc<str>,
        topic: Topic,
    },
    Group {
        name: Arc<str>,
        config: GroupConfig,
    },
    Subscription {
        group: Arc<str>,
        topic: Arc<str>,
        subscription: Subscription,
    },
    Offsets {
        group: Arc<str>,
        offsets: Vec<(QueueKey, QueueOffset)>,
    },
    Member {
        group: Arc<str>,
        client_id: Arc<str>,
        present: bool,
    },
    TopicDeleted {
        name: Arc<str>,
    },
    Lock {
        group: Arc<str>,
        queue: QueueName,
        owner: Option<Arc<str>>,
    },
    Reset {
        group: Arc<str>,
        topic: Arc<str>,
        offsets: Vec<(u32, QueueOffset)>,
    },
    ResetFollowed {
        group: Arc<str>,
        queue: QueueName,
    },
    PopMode {
        group: Arc<str>,
        topic: Arc<str>,
        pops: bool,
    },
    Leased {
        group: Arc<str>,
        queue: QueueKey,
        next: QueueOffset,
        messages: Vec<(QueueOffset, Span)>,
        terms: Terms,
        is_delivery: bool,
    },
    LeaseEnded {
        group: Arc<str>,
        queue: QueueKey,
        offset: QueueOffset,
    },
    Seen {
        group: Arc<str>,
        at: Millis,
    },
    /// These queues now start later.
    Expired {
        starts: Vec<(QueueKey, QueueOffset)>,
    },
    /// Messages were deleted that this group had not read, or that had no group.
    Missed {
        group: Option<Arc<str>>,
        count: u64,
    },
}

/// Since the last checkpoint, which is when the indexes on disk follow.
#[derive(Debug, Default)]
pub(crate) struct Unsaved {
    pub deleted_topics: Vec<TopicId>,
    pub trims: HashMap<QueueKey, QueueOffset>,
    pub fact_bytes: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Catalog {
    pub topics: HashMap<Arc<str>, Topic>,
    pub groups: HashMap<Arc<str>, Group>,
    pub last_topic_id: TopicId,
    /// Of all topics.
    pub queue_count: u64,
    /// The sum of all [`Fact::Missed`].
    pub missed: u64,
    #[serde(skip)]
    pub unsaved: Unsaved,
}

impl Catalog {
    /// After a repair any earlier fact may be lost, so none is taken for granted.
    pub fn apply(&mut self, fact: Fact) {
        match fact {
            Fact::Topic { name, topic } => {
                self.last_topic_id = self.last_topic_id.max(topic.id);
                let before = self.topics.insert(name, topic).map_or(0, |before| before.config.queues());
                self.queue_count = self.queue_count + u64::from(topic.config.queues()) - u64::from(before);
            }
            Fact::Group { name, config } => self.group(name).config = config,
            Fact::Subscription { group, topic, subscription } => {
                self.group(group).subscriptions.insert(topic, subscription);
            }
            Fact::Offsets { group, offsets } => self.group(group).offsets.extend(offsets),
            Fact::Member { group, client_id, present } => {
                let group = self.group(group);
                if present {
                    group.members.insert(client_id)
                } else {
                    group.members.remove(&client_id)
                };
                if group.members.is_empty() {
                    group.resets.clear();
                }
            }
            Fact::TopicDeleted { name } => self.delete_topic(&name),
            Fact::Lock { group, queue, owner } => {
                let locks = &mut self.group(group).locks;
                match owner {
                    Some(owner) => locks.insert(queue, Lock { owner, renewed_at: None, wanted: false }),
                    None => locks.remove(&queue),
                };
            }
            Fact::Reset { group, topic: name, offsets } => {
                let (Some(&topic), group) = (self.topics.get(&name), self.groups.entry(group).or_default())
                else {
                    return;
                };
                for (queue, offset) in offsets {
                    group.leases.remove(&topic.queue(queue));
                    group.offsets.insert(topic.queue(queue), offset);
                    group.await_reset((name.clone(), queue), offset);
                }
            }
            Fact::ResetFollowed { group, queue } => drop(self.group(group).resets.remove(&queue)),
            Fact::PopMode { group, topic, pops } => {
                let topics = &mut self.group(group).pop_topics;
                if pops {
                    topics.insert(topic)
                } else {
                    topics.remove(&topic)
                };
            }
            Fact::Leased { group, queue, next, messages, terms, is_delivery } => {
                self.group(group).change_leases(queue, |leases| {
                    leases.next = next;
                    leases.grant(messages, &terms, is_delivery);
                });
            }
            Fact::LeaseEnded { group, queue, offset } => {
                self.group(group).change_leases(queue, |leases| leases.remove(offset..offset + 1))
            }
            Fact::Seen { group, at } => self.group(group).seen_at = at,
            Fact::Expired { starts } => {
                self.end_leases(
                    &starts.iter().map(|&(queue, start)| (queue, QueueOffset(0)..start)).collect::<Vec<_>>(),
                );
                self.unsaved.trims.extend(starts);
            }
            Fact::Missed { group, count } => {
                self.missed += count;
                group.into_iter().for_each(|group| self.group(group).missed += count);
            }
        }
    }

    fn group(&mut self, name: Arc<str>) -> &mut Group {
        self.groups.entry(name).or_default()
    }

    /// The messages at these offsets are gone.
    pub fn end_leases(&mut self, gone: &[(QueueKey, Range<QueueOffset>)]) {
        for group in self.groups.values_mut().filter(|group| !group.leases.is_empty()) {
            for (queue, offsets) in gone {
                if group.leases.contains_key(queue) {
                    group.change_leases(*queue, |leases| leases.remove(offsets.clone()));
                }
            }
        }
    }

    fn delete_topic(&mut self, name: &Arc<str>) {
        let Some(topic) = self.topics.remove(name) else { return };
        self.queue_count -= u64::from(topic.config.queues());
        self.unsaved.deleted_topics.push(topic.id);
        for group in self.groups.values_mut() {
            group.offsets.retain(|queue, _| queue.topic != topic.id);
            group.leases.retain(|queue, _| queue.topic != topic.id);
            if let Some(subscription) = group.subscriptions.get_mut(name) {
                // A running consumer must not carry its place over into a new topic of this name.
                subscription.last_starts.clear();
                (0..topic.config.read_queues)
                    .for_each(|queue| group.await_reset((name.clone(), queue), QueueOffset(0)));
            }
        }
    }

    /// A group that is known to exist.
    pub fn group_mut(&mut self, name: &str) -> &mut Group {
        self.groups.get_mut(name).expect("a group is created before it is used")
    }

    /// The shared name of a group that is known to exist.
    pub fn group_name(&self, name: &str) -> Arc<str> {
        self.groups.get_key_value(name).expect("a group is created before it is used").0.clone()
    }

    /// The message's topic, unless that has been deleted, even if another now has its name.
    pub fn topic_of(&self, envelope: Envelope, message: &Message) -> Option<&Topic> {
        self.topics.get(message.topic).filter(|topic| topic.id == envelope.topic)
    }

    pub fn subscription(&self, group: &str, topic: &str) -> Option<&Subscription> {
        self.groups.get(group)?.subscriptions.get(topic)
    }

    pub fn subscribers(&self, topic: &str) -> impl Iterator<Item = &Arc<str>> {
        self.groups
            .iter()
            .filter(move |(_, group)| group.subscriptions.contains_key(topic))
            .map(|(name, _)| name)
    }
}
