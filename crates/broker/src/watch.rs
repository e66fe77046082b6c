//! Pulls that wait for something to read.

use std::collections::BTreeSet;

use apogee_store::{QueueKey, TopicId};
use foldhash::HashMap;

use crate::{Broker, ConnectionId, Event};

/// What a pull waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum WatchKey {
    Queue(QueueKey),
    /// A message or an expired lease in any of its queues.
    Topic(TopicId),
    /// A new topic, or a change in some group's members.
    Change,
}

/// A waiting pull. The token is the connection's own name for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Watch {
    pub connection: ConnectionId,
    pub token: u64,
}

pub(crate) type Watches = HashMap<WatchKey, BTreeSet<Watch>>;

impl Broker {
    /// Asks for one [`Event::Wake`] when `key` next changes.
    pub fn watch(&mut self, key: WatchKey, watch: Watch) {
        self.watches.entry(key).or_default().insert(watch);
    }

    pub fn unwatch(&mut self, key: WatchKey, watch: Watch) {
        let Some(watches) = self.watches.get_mut(&key) else { return };
        watches.remove(&watch);
        if watches.is_empty() {
            self.watches.remove(&key);
        }
    }

    /// For changes too rare to be worth working out whom they concern.
    pub(crate) fn wake_all(&mut self) {
        self.events.extend(self.watches.drain().flat_map(|(_, watches)| watches).map(Event::Wake));
    }

    pub(crate) fn wake(&mut self, key: WatchKey) {
        if !self.watches.is_empty()
            && let Some(watches) = self.watches.remove(&key)
        {
            self.events.extend(watches.into_iter().map(Event::Wake));
        }
    }
}
