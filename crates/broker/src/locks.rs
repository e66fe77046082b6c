//! Queue locks, which let one member at a time consume a queue in order.
//!
//! Only a change of owner is logged. After a restart, each lock counts as just renewed.

use std::sync::Arc;

use apogee_store::Millis;
use serde::{Deserialize, Serialize};

use crate::catalog::{Fact, QueueName};
use crate::error::refuse;
use crate::schedule::Alarm;
use crate::{Broker, Refusal, limits, names};

/// Clients renew every 20 s and trust a lock for 30 s. It must last that long even if its owner seems
/// gone, since it may only be cut off; and no longer, since Go gives a queue up without unlocking it.
const LOCK_MS: u64 = 32_000;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Lock {
    pub owner: Arc<str>,
    #[serde(skip)]
    pub renewed_at: Option<Millis>,
    /// Another member has been refused it.
    #[serde(skip)]
    pub wanted: bool,
}

impl Broker {
    /// Takes or renews the lock, and says whether the client has it.
    pub fn lock_queue(
        &mut self,
        group: &str,
        client_id: &str,
        topic: &str,
        queue: u32,
        now: Millis,
    ) -> Result<bool, Refusal> {
        self.use_group(group)?;
        names::check_topic(topic)?;
        let queue: QueueName = (topic.into(), queue);
        let locks = &self.catalog.groups[group].locks;
        if client_id.len() > limits::CLIENT_ID_BYTES
            || locks.len() >= limits::LOCKS_PER_GROUP && !locks.contains_key(&queue)
        {
            refuse!(
                Full,
                "a group can hold {} locks, under ids of up to {} bytes",
                limits::LOCKS_PER_GROUP,
                limits::CLIENT_ID_BYTES
            );
        }
        if !locks.contains_key(&queue) {
            self.check_state_room(0)?;
        }
        let (owned, expiry) =
            locks.get(&queue).map_or((false, now), |lock| (&*lock.owner == client_id, self.expiry(lock)));
        let granted = owned || expiry <= now;
        if !granted {
            self.alarms.set(expiry, Alarm::Rebalance(group.into()));
        } else if !owned {
            self.decide(Fact::Lock {
                group: group.into(),
                queue: queue.clone(),
                owner: Some(client_id.into()),
            });
        }
        let lock = self.catalog.group_mut(group).locks.get_mut(&queue).expect("somebody holds it");
        if granted {
            lock.renewed_at = Some(now);
        } else {
            lock.wanted = true;
        }
        Ok(granted)
    }

    pub fn unlock_queue(&mut self, group: &str, client_id: &str, topic: &str, queue: u32) {
        let queue: QueueName = (topic.into(), queue);
        let lock = self.catalog.groups.get(group).and_then(|group| group.locks.get(&queue));
        let Some(wanted) = lock.filter(|lock| &*lock.owner == client_id).map(|lock| lock.wanted) else {
            return;
        };
        self.decide(Fact::Lock { group: group.into(), queue, owner: None });
        // Java 4 would not ask again until its next rebalance, 20 s later.
        if wanted {
            self.ask_to_rebalance(&group.into());
        }
    }

    fn expiry(&self, lock: &Lock) -> Millis {
        lock.renewed_at.unwrap_or(self.started_at) + LOCK_MS
    }

    /// The holder of one of the group's locks, if it consumes in order.
    pub(crate) fn ordered_consumer(&self, group: &str, now: Millis) -> Option<&Arc<str>> {
        let mut locks = self.catalog.groups.get(group)?.locks.values();
        locks.find(|lock| now < self.expiry(lock)).map(|lock| &lock.owner)
    }
}
