//! Moving a group's offsets by hand.
//!
//! A running consumer keeps its own place and would commit it again. So until it has been sent to the
//! new offset, its commits for that queue are ignored.

use apogee_store::{Millis, QueueOffset};
use serde::{Deserialize, Serialize};

use crate::catalog::Fact;
use crate::error::{quoted, refuse};
use crate::schedule::Alarm;
use crate::{Broker, Role, Stop, WatchKey};

/// A client that is sent elsewhere drops the queue, and takes it up again at its next rebalance.
/// Java 4 and Go wait 10 s before they drop it.
const REBALANCE_AFTER_MS: [u64; 4] = [200, 1500, 10_300, 11_500];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ResetTarget {
    /// The first message stored then or later.
    Time(Millis),
    End,
    Offset(QueueOffset),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct PendingReset {
    pub target: QueueOffset,
    #[serde(skip)]
    pub told: bool,
}

impl Broker {
    /// Resets one queue or all, and gives each one's new offset. Leases there end, and nothing moves
    /// forward unless `may_skip`.
    pub fn reset_offsets(
        &mut self,
        group: &str,
        topic: &str,
        queue: Option<u32>,
        target: ResetTarget,
        may_skip: bool,
    ) -> Result<Vec<(u32, QueueOffset)>, Stop> {
        let count = self.catalog.topics.get(topic).ok_or_else(|| self.no_topic(topic))?.config.read_queues;
        if !self.catalog.groups.contains_key(group) {
            refuse!(
                NoGroup,
                "group {} does not exist; check its name, or run `mqadmin updateSubGroup`",
                quoted(group)
            );
        }
        if self.catalog.subscription(group, topic).is_some_and(|it| it.role == Role::Broadcast) {
            refuse!(
                Forbidden,
                "group {group} broadcasts, so each of its members keeps its own offsets; reset them there"
            );
        }
        if let Some(queue) = queue.filter(|&queue| queue >= count) {
            refuse!(BadArgument, "topic {topic} has {count} read queues, so no queue {queue}");
        }
        let mut offsets = Vec::new();
        for number in queue.map_or(0..count, |queue| queue..queue + 1) {
            let stored = self.queue_offsets(topic, number);
            let offset = match target {
                ResetTarget::Time(time) => self.offset_at(topic, number, time)?,
                ResetTarget::End => stored.end,
                ResetTarget::Offset(offset) if (stored.start..=stored.end).contains(&offset) => offset,
                ResetTarget::Offset(offset) => {
                    refuse!(
                        BadArgument,
                        "offset {offset} is outside queue {number}, which runs from {} to {}",
                        stored.start,
                        stored.end
                    )
                }
            };
            let present = self.committed_offset(group, topic, number).filter(|_| !may_skip);
            offsets.push((number, present.map_or(offset, |present| present.min(offset))));
        }

        self.decide(Fact::Reset { group: group.into(), topic: topic.into(), offsets: offsets.clone() });
        self.members.forget_burials(group);
        let topic = self.catalog.topics[topic];
        offsets.iter().for_each(|&(number, _)| self.wake(WatchKey::Queue(topic.queue(number))));
        self.wake(WatchKey::Topic(topic.id));
        Ok(offsets)
    }

    pub(crate) fn awaits_reset(&self, group: &str, topic: &str, queue: u32) -> bool {
        let resets = &self.catalog.groups[group].resets;
        !resets.is_empty() && resets.contains_key(&(topic.into(), queue))
    }

    /// Where to send a pull at `offset` instead, if anywhere. A client that was told and still asks
    /// for another offset has chosen it.
    pub(crate) fn redirect_to_reset(
        &mut self,
        group: &str,
        topic: &str,
        queue: u32,
        offset: Option<QueueOffset>,
        now: Millis,
    ) -> Option<QueueOffset> {
        if !self.awaits_reset(group, topic, queue) {
            return None;
        }
        let (group, queue) = (self.catalog.group_name(group), (topic.into(), queue));
        let reset = self.catalog.group_mut(&group).resets.get_mut(&queue)?;
        let target = reset.target;
        if std::mem::replace(&mut reset.told, true) || offset == Some(target) {
            self.decide(Fact::ResetFollowed { group, queue });
            return None;
        }
        for delay in REBALANCE_AFTER_MS {
            self.alarms.set_within(now + delay, 100, Alarm::Rebalance(group.clone()));
        }
        Some(target)
    }
}
