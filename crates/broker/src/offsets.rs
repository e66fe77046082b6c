//! Where a queue begins and ends, and where a group is in it.

use std::ops::Range;

use apogee_store::{Millis, QueueKey, QueueOffset};

use crate::catalog::{Fact, Topic};
use crate::error::refuse;
use crate::schedule::Alarm;
use crate::{Asker, Broker, Refusal, Role, StartPolicy, Stop, names};

/// How long an offset that nobody waits for may go unwritten. Losing one repeats messages, and
/// writing each at once would cost a sync for every pull.
const LAZY_COMMIT_MS: u64 = 200;

impl Broker {
    /// The offsets that hold a message. A topic that does not exist has none.
    pub fn queue_offsets(&self, topic: &str, queue: u32) -> Range<QueueOffset> {
        self.queue(topic, queue).map(|queue| self.index.offsets(queue)).unwrap_or_default()
    }

    /// The first offset whose message was stored at `time` or later, or else the queue's end.
    pub fn offset_at(&self, topic: &str, queue: u32, time: Millis) -> Result<QueueOffset, Stop> {
        let Ok(queue) = self.queue(topic, queue) else { return Ok(QueueOffset(0)) };
        Ok(self.index.offset_at(queue, time)?)
    }

    pub fn committed_offset(&self, group: &str, topic: &str, queue: u32) -> Option<QueueOffset> {
        self.catalog.groups.get(group)?.offsets.get(&self.queue(topic, queue).ok()?).copied()
    }

    /// Where the group should read next, or `None` if the client is to choose.
    ///
    /// This never refuses: some clients take any error for "no offset" and skip the whole backlog.
    pub fn resume_offset(&self, group: &str, name: &str, queue: u32, now: Millis) -> Option<QueueOffset> {
        let start = self.queue_offsets(name, queue).start;
        if let Some(offset) = self.committed_offset(group, name, queue) {
            return Some(offset.max(start));
        }
        let Some(topic) = self.catalog.topics.get(name) else {
            return self.promised(name, Asker::Impatient).map(|_| start);
        };
        if names::retrying_group(name).is_some() {
            return Some(start);
        }
        let known =
            self.catalog.subscription(group, name).map(|it| (it.role, it.last_starts.get(queue as usize)));
        match known {
            // The queue came after the group did, so all that is in it was meant for the group.
            Some((_, None)) => Some(start),
            Some((Role::Push(StartPolicy::First), _)) => Some(start),
            Some((Role::Push(StartPolicy::Last), Some(&last))) => Some(last.max(start)),
            Some((Role::Push(StartPolicy::Timestamp), _)) => None,
            Some((Role::Pull | Role::Broadcast, _)) | None => self.is_new(topic, now).then_some(start),
        }
    }

    /// Where [`StartPolicy::Last`] begins in each queue, for a group that first subscribes now.
    pub(crate) fn last_starts(&self, name: &str, now: Millis) -> Vec<QueueOffset> {
        let Some(topic) = self.catalog.topics.get(name) else { return Vec::new() };
        let offsets = (0..topic.config.read_queues).map(|queue| self.index.offsets(topic.queue(queue)));
        offsets.map(|offsets| if self.is_new(topic, now) { offsets.start } else { offsets.end }).collect()
    }

    /// Tutorials and fresh deployments start the producer first, and expect its messages to be read.
    fn is_new(&self, topic: &Topic, now: Millis) -> bool {
        now - topic.first_subscribed_at.unwrap_or(now) < self.settings.new_topic_period_ms
    }

    /// Moves the group's offset. That rides on the next batch, or on [`Self::stage_offsets`].
    pub fn commit_offset(
        &mut self,
        group: &str,
        topic: &str,
        queue: u32,
        offset: QueueOffset,
        now: Millis,
    ) -> Result<(), Refusal> {
        self.use_group(group)?;
        let key = self.queue(topic, queue)?;
        if self.awaits_reset(group, topic, queue) {
            refuse!(Superseded, "the offset was reset, and stays so until the consumer has pulled again");
        }
        self.note_seen(group, now);
        self.move_offset(group, key, offset, now)
    }

    pub(crate) fn move_offset(
        &mut self,
        group: &str,
        queue: QueueKey,
        offset: QueueOffset,
        now: Millis,
    ) -> Result<(), Refusal> {
        match self.catalog.group_mut(group).offsets.get_mut(&queue) {
            Some(known) if *known == offset => return Ok(()),
            Some(known) => *known = offset,
            None => {
                self.check_state_room(0)?;
                self.catalog.group_mut(group).offsets.insert(queue, offset);
            }
        }
        let moved = &mut self.staging.moved_offsets;
        if let Some(offsets) = moved.get_mut(group) {
            offsets.insert(queue, offset);
        } else {
            moved.entry(group.into()).or_default().insert(queue, offset);
            self.alarms.set_within(now, LAZY_COMMIT_MS, Alarm::StageOffsets);
        }
        Ok(())
    }

    /// Puts the offsets that moved into the open batch now, for a client that waits to hear so.
    pub fn stage_offsets(&mut self) {
        if self.staging.moved_offsets.is_empty() {
            return;
        }
        for (group, offsets) in std::mem::take(&mut self.staging.moved_offsets) {
            self.decide(Fact::Offsets { group, offsets: offsets.into_iter().collect() });
        }
    }
}
