//! Records that wait for the next commit.

use std::ops::Range;

use super::entry::{Entry, HEADER_BYTES, Stamp};
use super::record::{self, Envelope, Hold};
use crate::message::Message;
use crate::{Position, QueueKey};

/// A record's place in the order of staging. It stands for the position, which is not known yet.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(pub u32);

/// A batch becomes one entry, so it is stored whole or not at all.
///
/// Between two facts, messages are laid out queue by queue, each queue in its own order. A consumer
/// that is behind then finds its messages in runs, and reads each run with one system call.
#[derive(Debug, Default)]
pub struct Batch {
    bytes: Vec<u8>,
    staged: Vec<Staged>,
    facts: u32,
}

#[derive(Debug)]
pub struct Sealed {
    pub entry: Entry,
    /// Where each of the batch's records went, by slot.
    pub positions: Vec<Position>,
}

#[derive(Debug)]
struct Staged {
    order: Order,
    bytes: Range<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Order {
    /// Facts so far, this one included: no message moves across a fact.
    facts: u32,
    /// Facts take the lowest key, which the slot then decides.
    queue: QueueKey,
    slot: Slot,
}

/// A batch that grew past this gives its memory back.
const KEPT_BYTES: usize = 4 << 20;

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.staged.is_empty()
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The slot that the next record will get.
    pub fn next_slot(&self) -> Slot {
        Slot(self.staged.len() as u32)
    }

    pub fn push_message(&mut self, envelope: Envelope, message: &Message) {
        let queue = QueueKey { topic: envelope.topic, queue: message.queue };
        self.push(queue, |out| record::write_message(out, envelope, message));
    }

    pub fn push_dropped(&mut self, hold: Hold) {
        self.push(QueueKey::default(), |out| record::write_dropped(out, hold));
    }

    pub fn push_fact(&mut self, fact: &[u8]) {
        self.facts += 1;
        self.push(QueueKey::default(), |out| record::write_fact(out, fact));
    }

    pub fn push_members(&mut self, members: &[u8]) {
        self.push(QueueKey::default(), |out| record::write_members(out, members));
    }

    fn push(&mut self, queue: QueueKey, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        write(&mut self.bytes);
        let order = Order { facts: self.facts, queue, slot: self.next_slot() };
        self.staged.push(Staged { order, bytes: start..self.bytes.len() });
    }

    /// Empties the batch into an entry.
    pub fn seal(&mut self, stamp: &Stamp) -> Sealed {
        let mut positions = vec![Position::default(); self.staged.len()];
        let mut entry = Vec::with_capacity(HEADER_BYTES + self.bytes.len());
        entry.resize(HEADER_BYTES, 0);
        self.staged.sort_unstable_by_key(|staged| staged.order);
        for Staged { order, bytes } in self.staged.drain(..) {
            let position = stamp.start.position + entry.len() as u64;
            positions[order.slot.0 as usize] = position;
            let record = &mut self.bytes[bytes];
            record::stamp(record, stamp.store, position);
            entry.extend_from_slice(record);
        }
        self.facts = 0;
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_BYTES);
        Sealed { entry: Entry::seal(entry, stamp), positions }
    }
}
