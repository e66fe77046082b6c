//! Where each queue's messages lie in the log.
//!
//! Only what came after the last checkpoint is kept in memory. The rest is in pages on disk, of
//! which a bounded number are cached, so memory does not grow with what is stored.

use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use foldhash::fast::FixedState;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::{Millis, Position, QueueKey, QueueOffset, Span, TopicId};

/// A page covers an aligned range of this many offsets.
/// A full one just fits a 16 KiB page of the database.
pub(crate) const PAGE_ENTRIES: u64 = 672;
const CACHE_BYTES: u64 = 16 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct IndexEntry {
    position: U64,
    stored_at: U64,
    /// 0 marks a hole.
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

    /// `None` for a hole: an offset whose message was damaged, and has been given up by a repair.
    #[inline]
    pub fn span(&self) -> Option<Span> {
        (self.length != 0)
            .then(|| Span { position: Position(self.position.get()), length: self.length.get() })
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
    prunings: u64,
}

pub(crate) fn page_start(offset: QueueOffset) -> QueueOffset {
    QueueOffset(offset.0 - offset.0 % PAGE_ENTRIES)
}

/// It lacks the entries that retention had removed when it was read, and those not yet saved.
#[derive(Clone)]
pub(crate) struct Page {
    pub first: QueueOffset,
    pub entries: Arc<[IndexEntry]>,
}

impl Page {
    /// At least one entry.
    pub fn from(&self, offset: QueueOffset) -> Option<&[IndexEntry]> {
        self.entries.get(offset.0.checked_sub(self.first.0)? as usize..).filter(|rest| !rest.is_empty())
    }
}

pub(crate) struct PageCache {
    pages: Cache<(QueueKey, QueueOffset), Page, PageBytes, FixedState>,
    /// Checkpoints that have removed entries from the disk.
    prunings: AtomicU64,
}

#[derive(Clone)]
struct PageBytes;

impl<K> Weighter<K, Page> for PageBytes {
    fn weight(&self, _: &K, page: &Page) -> u64 {
        const BOOKKEEPING_BYTES: u64 = 96;
        page.entries.as_bytes().len() as u64 + BOOKKEEPING_BYTES
    }
}

impl Default for PageCache {
    fn default() -> Self {
        let (hasher, lifecycle, prunings) = Default::default();
        Self { pages: Cache::with(1024, CACHE_BYTES, PageBytes, hasher, lifecycle), prunings }
    }
}

impl PageCache {
    /// Says whether the page has the entry, or may have lost it to retention since the miss.
    pub fn insert(&self, miss: PageMiss, page: Page) -> bool {
        let has_it = page.from(miss.offset).is_some();
        self.pages.insert((miss.queue, page_start(miss.offset)), page);
        has_it || miss.prunings != self.prunings.load(Ordering::Acquire)
    }

    /// Call this before the checkpoint can be seen.
    pub fn note_pruning(&self, snapshot: &IndexSnapshot) {
        self.prunings.fetch_add(snapshot.has_trims.into(), Ordering::Release);
    }
}

/// What a checkpoint knows of a queue without reading its entries.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueSummary {
    pub start: QueueOffset,
    pub end: QueueOffset,
    /// Of its messages' records.
    pub bytes: u64,
    /// Of the message at `start`, if there is one.
    pub first_stored_at: Millis,
}

impl QueueSummary {
    pub(crate) fn emptied(&self) -> Self {
        Self { start: self.start, end: self.start, ..Self::default() }
    }
}

#[derive(Default)]
pub struct QueueIndex {
    /// A queue that never had a message has no entry.
    queues: HashMap<QueueKey, Queue>,
    pages: Arc<PageCache>,
}

#[derive(Debug, Default)]
struct Queue {
    /// Readers see nothing before this. The next checkpoint brings the summary up to it.
    start: QueueOffset,
    summary: QueueSummary,
    /// The last of its entries, which are not on disk.
    recent: Vec<IndexEntry>,
}

impl Queue {
    fn saved(&self) -> QueueOffset {
        QueueOffset(self.summary.end.0 - self.recent.len() as u64)
    }

    #[inline]
    fn push(&mut self, entry: IndexEntry) {
        let QueueSummary { start, end, bytes, first_stored_at } = &mut self.summary;
        if start == end {
            *first_stored_at = entry.stored_at();
        }
        (*end, *bytes) = (*end + 1, *bytes + u64::from(entry.length.get()));
        self.recent.push(entry);
    }
}

/// All that a checkpoint must change in the index on disk.
#[derive(Debug, Default)]
pub struct IndexSnapshot {
    /// One for each queue.
    pub(crate) changes: Vec<QueueChange>,
    pub(crate) deleted_topics: Vec<TopicId>,
    has_trims: bool,
}

#[derive(Debug)]
pub(crate) struct QueueChange {
    pub queue: QueueKey,
    /// It includes `added`. Saving takes off what is before `new_start`, and counts its bytes in `freed`.
    pub summary: QueueSummary,
    pub added: Vec<IndexEntry>,
    pub new_start: QueueOffset,
    pub freed: u64,
}

impl IndexSnapshot {
    pub(crate) fn summaries(&self) -> Vec<(QueueKey, QueueSummary)> {
        let surviving =
            self.changes.iter().filter(|it| self.deleted_topics.binary_search(&it.queue.topic).is_err());
        surviving.map(|change| (change.queue, change.summary)).collect()
    }
}

enum Entries<'a> {
    Recent(&'a [IndexEntry]),
    Page(Page, QueueOffset),
}

impl Deref for Entries<'_> {
    type Target = [IndexEntry];

    fn deref(&self) -> &[IndexEntry] {
        match self {
            Self::Recent(entries) => entries,
            Self::Page(page, offset) => page.from(*offset).expect("the page has it"),
        }
    }
}

impl QueueIndex {
    pub(crate) fn restore(
        queues: impl Iterator<Item = (QueueKey, QueueSummary)>,
        pages: Arc<PageCache>,
    ) -> Self {
        let queue = |summary: QueueSummary| Queue { start: summary.start, summary, recent: Vec::new() };
        Self { queues: queues.map(|(key, summary)| (key, queue(summary))).collect(), pages }
    }

    /// The offsets that hold a message.
    pub fn offsets(&self, queue: QueueKey) -> Range<QueueOffset> {
        self.queues.get(&queue).map(|queue| queue.start..queue.summary.end).unwrap_or_default()
    }

    /// Each queue with the offset up to which its entries are on disk. A trim shows here only once a
    /// checkpoint has it.
    pub fn summaries(&self) -> impl Iterator<Item = (QueueKey, &QueueSummary, QueueOffset)> {
        self.queues.iter().map(|(key, queue)| (*key, &queue.summary, queue.saved()))
    }

    /// # Panics
    /// Unless `offset` is the queue's end: an offset must never change its message.
    pub fn push(&mut self, queue: QueueKey, offset: QueueOffset, entry: IndexEntry) {
        let queue = self.queues.entry(queue).or_default();
        assert_eq!(offset, queue.summary.end, "the log gave a queue's offsets out of order");
        queue.push(entry);
    }

    /// Fills the queue with holes until it reaches `end`, and gives their offsets.
    pub fn skip_to(&mut self, queue: QueueKey, end: QueueOffset, stored_at: Millis) -> Range<QueueOffset> {
        let queue = self.queues.entry(queue).or_default();
        let (holes, nothing) = (queue.summary.end..end, Span { position: Position(0), length: 0 });
        (0..holes.end - holes.start).for_each(|_| queue.push(IndexEntry::new(nothing, stored_at, 0)));
        holes
    }

    /// Hides the messages before `start`, which is not past the queue's end.
    pub fn trim(&mut self, queue: QueueKey, start: QueueOffset) {
        self.queues.entry(queue).and_modify(|queue| queue.start = queue.start.max(start));
    }

    /// Some of the entries from `offset` on: at least one, if the queue has that offset.
    pub fn entries(
        &self,
        key: QueueKey,
        offset: QueueOffset,
    ) -> Result<impl Deref<Target = [IndexEntry]> + '_, PageMiss> {
        let Some(queue) = self.queues.get(&key).filter(|queue| queue.start <= offset) else {
            return Ok(Entries::Recent(&[]));
        };
        if offset >= queue.saved() {
            return Ok(Entries::Recent(
                queue.recent.get((offset - queue.saved()) as usize..).unwrap_or_default(),
            ));
        }
        match self.pages.pages.get(&(key, page_start(offset))).filter(|page| page.from(offset).is_some()) {
            Some(page) => Ok(Entries::Page(page, offset)),
            None => {
                Err(PageMiss { queue: key, offset, prunings: self.pages.prunings.load(Ordering::Acquire) })
            }
        }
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

    /// `trims` and `deleted_topics` are those committed since the last checkpoint. The index itself may
    /// already hide more.
    pub fn snapshot(
        &self,
        trims: &HashMap<QueueKey, QueueOffset>,
        mut deleted_topics: Vec<TopicId>,
    ) -> IndexSnapshot {
        deleted_topics.sort_unstable();
        let change = |(&key, Queue { summary, recent, .. }): (&QueueKey, &Queue)| {
            let is_deleted = deleted_topics.binary_search(&key.topic).is_ok();
            let new_start =
                if is_deleted { summary.end } else { trims.get(&key).copied().unwrap_or_default() };
            QueueChange { queue: key, summary: *summary, added: recent.clone(), new_start, freed: 0 }
        };
        let changes = self.queues.iter().map(change).collect();
        IndexSnapshot { changes, has_trims: !trims.is_empty() || !deleted_topics.is_empty(), deleted_topics }
    }

    /// Drops from memory what a checkpoint has saved.
    pub fn release(&mut self, snapshot: &IndexSnapshot) {
        for QueueChange { queue, summary: saved, added, freed, .. } in &snapshot.changes {
            let Queue { summary, recent, .. } =
                self.queues.get_mut(queue).expect("the snapshot came from this index");
            if !added.is_empty() {
                *recent = recent.split_off(added.len());
            }
            if summary.start < saved.start {
                let is_emptied = saved.start == saved.end;
                let next = recent.first().filter(|_| is_emptied).map(IndexEntry::stored_at);
                summary.first_stored_at = next.unwrap_or(saved.first_stored_at);
                (summary.start, summary.bytes) = (saved.start, summary.bytes - freed);
            }
        }
        if !snapshot.deleted_topics.is_empty() {
            self.queues.retain(|key, _| snapshot.deleted_topics.binary_search(&key.topic).is_err());
        }
    }
}
