//! What the broker stops doing as the disk fills, and as its own state outgrows its memory.

use apogee_store::disk::Space;
use bytesize::ByteSize;
use foldhash::HashMap;

use crate::error::refuse;
use crate::{Broker, Reason, Refusal};

const NAMED_TOPICS: usize = 3;
/// What a queue counts for in the state, for its place in the index.
const QUEUE_BYTES: u64 = 32;

/// Free bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Thresholds {
    /// With less, a message past its age is no longer kept for a group that is behind.
    pub comfortable: u64,
    /// With less, sends are refused.
    pub least: u64,
}

#[derive(Default)]
pub(crate) struct SpaceState {
    /// How far the free bytes are below comfortable.
    pub shortfall: u64,
    /// For sends, while the disk is full.
    refusal: Option<Refusal>,
    /// Firing a timer copies its message, and what is left is better spent on consuming.
    pub timers_wait: bool,
}

impl Broker {
    pub fn note_space(&mut self, space: Space, Thresholds { comfortable, least }: Thresholds) {
        let was_full = self.disk_is_full();
        // A margin, so that sends do not stop and start with every file that comes and goes.
        let is_full = space.free < if was_full { least + least / 8 } else { least };
        let refusal = is_full.then(|| Reason::Full.because(self.describe_full_disk(space, least)));
        match (&refusal, was_full) {
            (Some(refusal), false) => tracing::error!("refusing sends: {refusal}"),
            (None, true) => tracing::info!("taking sends again: {} are free", ByteSize(space.free)),
            _ => {}
        }
        let shortfall = comfortable.saturating_sub(space.free);
        self.space = SpaceState { shortfall, refusal, timers_wait: space.free < least / 4 };
    }

    pub fn disk_is_full(&self) -> bool {
        self.space.refusal.is_some()
    }

    pub fn disk_is_short(&self) -> bool {
        self.space.shortfall > 0
    }

    pub(crate) fn check_disk(&self) -> Result<(), Refusal> {
        self.space.refusal.clone().map_or(Ok(()), Err)
    }

    fn describe_full_disk(&self, space: Space, least: u64) -> String {
        let mut by_id = HashMap::<_, u64>::default();
        self.index.summaries().for_each(|(queue, it, _)| *by_id.entry(queue.topic).or_default() += it.bytes);
        let sizes =
            self.catalog.topics.iter().filter_map(|(name, topic)| Some((*by_id.get(&topic.id)?, name)));
        let mut sizes: Vec<_> = sizes.filter(|&(bytes, _)| bytes > 0).collect();
        sizes.sort_unstable_by(|one, other| other.cmp(one));

        let total = |sizes: &[(u64, _)]| sizes.iter().map(|(bytes, _)| bytes).sum::<u64>();
        let (named, others) = sizes.split_at(sizes.len().min(NAMED_TOPICS));
        let mut holders: Vec<_> =
            named.iter().map(|(bytes, name)| format!("topic {name} {}", ByteSize(*bytes))).collect();
        holders.extend(
            (!others.is_empty())
                .then(|| format!("{} other topics {}", others.len(), ByteSize(total(others)))),
        );
        let waiting = self.holds.len() + self.transactions.len();
        let waiting =
            if waiting > 0 { format!("{waiting} delayed or undecided messages, ") } else { String::new() };
        let rest = space.capacity.saturating_sub(space.free + total(&sizes));
        holders.push(format!("{waiting}indexes and other files {}", ByteSize(rest)));
        format!(
            "the disk is full, with under {} free. It holds: {}. Delete a topic, shorten its retention or free \
             some space, and sends resume",
            ByteSize(least),
            holders.join("; ")
        )
    }

    pub(crate) fn state_has_room(&self, more_queues: u32) -> bool {
        let queues = self.catalog.queue_count + u64::from(more_queues);
        self.saved_state_bytes + queues * QUEUE_BYTES < self.settings.state_bytes
    }

    /// For anything that adds to what the broker must remember for good.
    pub(crate) fn check_state_room(&self, more_queues: u32) -> Result<(), Refusal> {
        if !self.state_has_room(more_queues) {
            refuse!(
                Full,
                "the broker's queues, groups, offsets, leases and open transactions fill their share of its \
                 memory; delete some, or raise --memory"
            );
        }
        Ok(())
    }
}
