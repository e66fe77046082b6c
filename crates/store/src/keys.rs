//! Finding messages by key. The index holds only hashes, so each hit is confirmed against its record.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::{Millis, Position, TopicId};

/// Part of the format.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct KeyHash(pub(crate) u32);

impl KeyHash {
    pub fn new(topic: TopicId, key: &[u8]) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64_with_seed(key, topic.0.into()) as u32)
    }
}

#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(crate) struct KeyEntry {
    pub hash: U32,
    pub position: U64,
}

impl KeyEntry {
    pub fn position(&self) -> Position {
        Position(self.position.get())
    }
}

/// The keys stored since the last checkpoint, in the log's order. [`crate::Checkpoints`] has the rest.
#[derive(Debug, Clone, Default)]
pub struct RecentKeys {
    pub(crate) entries: Vec<KeyEntry>,
    /// No entry was stored earlier than the first or later than the second.
    pub(crate) times: Option<(Millis, Millis)>,
}

impl RecentKeys {
    pub fn push(&mut self, hash: KeyHash, position: Position, stored_at: Millis) {
        self.entries.push(KeyEntry { hash: hash.0.into(), position: position.0.into() });
        self.cover(stored_at);
    }

    pub(crate) fn cover(&mut self, stored_at: Millis) {
        let (first, last) = self.times.unwrap_or((stored_at, stored_at));
        self.times = Some((first.min(stored_at), last.max(stored_at)));
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    /// Ascending.
    pub fn find(&self, hash: KeyHash) -> Vec<Position> {
        positions_of(&self.entries, hash).collect()
    }

    /// Drops from memory what a checkpoint has saved, which is a clone of this from earlier.
    pub fn release(&mut self, saved: &Self) {
        self.entries = self.entries.split_off(saved.entries.len());
        // Messages of one entry are not in the order of their times, but entries are.
        self.times = self.times.map(|(first, last)| (saved.times.map_or(first, |(_, saved)| saved), last));
    }
}

pub(crate) fn positions_of(entries: &[KeyEntry], hash: KeyHash) -> impl Iterator<Item = Position> {
    entries.iter().filter(move |entry| entry.hash == hash.0).map(KeyEntry::position)
}
