//! Topics and groups: the state that [`Fact`]s build.
//!
//! These types are written to the log and to checkpoints by position, not by name. Changing a field,
//! or adding a variant anywhere but last, changes the format.

use std::collections::BTreeSet;
use std::sync::Arc;

use apogee_store::{Millis, QueueKey, QueueOffset, TopicId};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::Filter;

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

    pub(crate) fn within(self, broker: Self) -> Self {
        Self(self.0 & (broker.0 | Self::INHERIT))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicConfig {
    pub read_queues: u32,
    pub write_queues: u32,
    pub permission: Permission,
}

impl TopicConfig {
    pub const fn with_queues(queues: u32) -> Self {
        Self { read_queues: queues, write_queues: queues, permission: Permission::READ_WRITE }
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
    pub role: Role,
    /// For each queue that existed when the group first subscribed, where [`StartPolicy::Last`] begins.
    pub last_starts: Vec<QueueOffset>,
}

/// A change to the catalog, as the log holds it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Fact {
    Topic { name: Arc<str>, topic: Topic },
    Group { name: Arc<str>, config: GroupConfig },
    Subscription { group: Arc<str>, topic: Arc<str>, subscription: Subscription },
    Offsets { group: Arc<str>, offsets: Vec<(QueueKey, QueueOffset)> },
    Member { group: Arc<str>, client_id: Arc<str>, present: bool },
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Catalog {
    pub topics: HashMap<Arc<str>, Topic>,
    pub groups: HashMap<Arc<str>, Group>,
    pub last_topic_id: TopicId,
}

impl Catalog {
    /// The same code runs when a fact is decided and when it is replayed.
    pub fn apply(&mut self, fact: Fact) {
        match fact {
            Fact::Topic { name, topic } => {
                self.last_topic_id = self.last_topic_id.max(topic.id);
                self.topics.insert(name, topic);
            }
            Fact::Group { name, config } => self.groups.entry(name).or_default().config = config,
            Fact::Subscription { group, topic, subscription } => {
                self.groups.entry(group).or_default().subscriptions.insert(topic, subscription);
            }
            Fact::Member { group, client_id, present } => {
                let members = &mut self.groups.entry(group).or_default().members;
                if present {
                    members.insert(client_id)
                } else {
                    members.remove(&client_id)
                };
            }
            Fact::Offsets { group, offsets } => self.groups.entry(group).or_default().offsets.extend(offsets),
        }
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
