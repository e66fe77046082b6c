//! Where each queue's messages lie in the log.
//!
//! Only what came after the last checkpoint is kept in memory. The rest is in pages on disk, of
//! which a bounded number are cached, so memory does not grow with what is stored.

use std::ops::{Deref, Range};
use std::sync::Arc;

use foldhash::HashMap;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::{Millis, Position, QueueKey, QueueOffset, Span, TopicId};

/// A page covers an aligned range of this many offsets.
/// With its checksum a full one just fits a 16 KiB page of the database.
pub(crate) const PAGE_ENTRIES: u64 = 672;
const CACHE_BYTES: u64 = 16 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct IndexEntry {
    position: U64,
    stored_at: U64,
    length: U32,
    tag_hash: U32,
}

const _: () = assert!(size_of::<IndexEntry>() == 24);

impl IndexEntry {
    pub fn new(span: Span, stored_at: Millis, tag_hash: u32) -> Self {
        Self {
            position: span.position.0.into(),
            stored_at: stored_at.0.into(),
            length: span.length.into(),
            tag_hash: tag_hash.into(),
        }
    }

    pub fn span(&self) -> Span {
        Span { position: Position(self.position.get()), length: self.length.get() }
    }

    pub fn stored_at(&self) -> Millis {
        Millis(self.stored_at.get())
    }

    pub fn tag_hash(&self) -> u32 {
        self.tag_hash.get()
    }
}

/// The entry at this offset is on disk. Have [`crate::Checkpoints::load_page`] fetch it, and ask again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PageMiss {
    pub(crate) queue: QueueKey,
    pub(crate) offset: QueueOffset,
}

impl PageMiss {
    pub(crate) fn page_start(&self) -> QueueOffset {
        QueueOffset(self.offset.0 - self.offset.0 % PAGE_ENTRIES)
    }
}

pub(crate) struct PageCache(pub Cache<(QueueKey, QueueOffset), Arc<[IndexEntry]>, PageBytes>);

#[derive(Clone)]
pub(crate) struct PageBytes;

impl<K> Weighter<K, Arc<[IndexEntry]>> for PageBytes {
    fn weight(&self, _: &K, page: &Arc<[IndexEntry]>) -> u64 {
        const BOOKKEEPING_BYTES: u64 = 96;
        page.as_bytes().len() as u64 + BOOKKEEPING_BYTES
    }
}

impl Default for PageCache {
    fn default() -> Self {
        Self(Cache::with_weighter(1024, CACHE_BYTES, PageBytes))
    }
}

#[derive(Default)]
pub struct QueueIndex {
    /// A queue that never had a message has no entry.
    queues: HashMap<QueueKey, Queue>,
    pages: Arc<PageCache>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Queue {
    /// Entries before this offset are on disk.
    pub saved: QueueOffset,
    pub recent: Vec<IndexEntry>,
}

impl Queue {
    pub fn end(&self) -> QueueOffset {
        self.saved + self.recent.len() as u64
    }
}

/// All that a checkpoint must add to the index on disk.
#[derive(Debug, Default)]
pub struct IndexSnapshot(pub(crate) Vec<(QueueKey, Queue)>);

enum Entries<'a> {
    Recent(&'a [IndexEntry]),
    Page(Arc<[IndexEntry]>, usize),
}

impl Deref for Entries<'_> {
    type Target = [IndexEntry];

    fn deref(&self) -> &[IndexEntry] {
        match self {
            Self::Recent(entries) => entries,
            Self::Page(page, skipped) => &page[*skipped..],
        }
    }
}

impl QueueIndex {
    pub(crate) fn restore(
        ends: impl Iterator<Item = (QueueKey, QueueOffset)>,
        pages: Arc<PageCache>,
    ) -> Self {
        Self { queues: ends.map(|(key, saved)| (key, Queue { saved, recent: Vec::new() })).collect(), pages }
    }

    /// The offsets that hold a message.
    pub fn offsets(&self, queue: QueueKey) -> Range<QueueOffset> {
        QueueOffset(0)..self.queues.get(&queue).map_or(QueueOffset(0), Queue::end)
    }

    /// # Panics
    /// Unless `offset` is the queue's end: an offset must never change its message.
    pub fn push(&mut self, queue: QueueKey, offset: QueueOffset, entry: IndexEntry) {
        let queue = self.queues.entry(queue).or_default();
        assert_eq!(offset, queue.end(), "the log gave a queue's offsets out of order");
        queue.recent.push(entry);
    }

    /// Some of the entries from `offset` on: at least one, unless the queue ends there.
    pub fn entries(
        &self,
        key: QueueKey,
        offset: QueueOffset,
    ) -> Result<impl Deref<Target = [IndexEntry]> + '_, PageMiss> {
        let Some(queue) = self.queues.get(&key) else { return Ok(Entries::Recent(&[])) };
        if offset >= queue.saved {
            return Ok(Entries::Recent(
                queue.recent.get((offset - queue.saved) as usize..).unwrap_or_default(),
            ));
        }
        let miss = PageMiss { queue: key, offset };
        let skipped = (offset - miss.page_start()) as usize;
        // A cached page may date from before its later entries were saved.
        let page = self.pages.0.get(&(key, miss.page_start())).filter(|page| skipped < page.len());
        page.map(|page| Entries::Page(page, skipped)).ok_or(miss)
    }

    /// The first offset whose message was stored at `time` or later, or else the queue's end.
    pub fn offset_at(&self, queue: QueueKey, time: Millis) -> Result<QueueOffset, PageMiss> {
        let Range { mut start, mut end } = self.offsets(queue);
        while start < end {
            let middle = start + (end - start) / 2;
            if self.entries(queue, middle)?[0].stored_at() < time {
                start = middle + 1;
            } else {
                end = middle;
            }
        }
        Ok(start)
    }

    pub fn remove_topics(&mut self, topics: &[TopicId]) {
        if !topics.is_empty() {
            self.queues.retain(|key, _| !topics.contains(&key.topic));
        }
    }

    pub fn snapshot(&self) -> IndexSnapshot {
        IndexSnapshot(self.queues.iter().map(|(key, queue)| (*key, queue.clone())).collect())
    }

    /// Drops from memory what a checkpoint has saved.
    pub fn release(&mut self, snapshot: &IndexSnapshot) {
        for (key, saved) in snapshot.0.iter().filter(|(_, saved)| !saved.recent.is_empty()) {
            let queue = self.queues.get_mut(key).expect("the snapshot came from this index");
            queue.recent = queue.recent.split_off((saved.end() - queue.saved) as usize);
            queue.saved = saved.end();
        }
    }
}
