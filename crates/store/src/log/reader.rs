//! Reading records by position: the log's end from memory, the rest from its files.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::entry::Entry;
use super::record::{self, PREFIX_BYTES, Record, Span};
use super::segment::Segment;
use super::{Segments, thinned};
use crate::{EntryIndex, LogPoint, Position, StoreError};

/// Reading over a gap of this size costs about as much as one more system call.
const MAX_GAP_BYTES: u64 = 4 << 10;
/// Keeps one read within the processor's cache.
const MAX_RUN_BYTES: u64 = 256 << 10;
/// More than there are replicas.
const BOOKMARKS: usize = 16;

/// Whether the caller's thread may wait for the device.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    Allowed,
    Never,
}

pub struct LogReader {
    segments: Arc<Segments>,
    tail: RwLock<Tail>,
    tail_limit: usize,
    /// Where the latest reads of entries ended, and so where the next will begin.
    bookmarks: Mutex<VecDeque<LogPoint>>,
}

/// The newest entries, with no gap. Direct writes leave nothing in the page cache, so this is what
/// keeps consumers that are caught up away from the disk.
#[derive(Default)]
struct Tail {
    /// Each with its start, so that a search touches none of their bytes.
    entries: VecDeque<(Position, Entry)>,
    bytes: usize,
}

impl Tail {
    fn entry(&self, index: EntryIndex) -> Option<&Entry> {
        let place = index.0.checked_sub(self.entries.front()?.1.start().index.0)?;
        self.entries.get(place as usize).map(|(_, entry)| entry)
    }

    /// The bytes from `position` to the end of its entry.
    fn bytes_from(&self, position: Position) -> Option<&[u8]> {
        if position < self.entries.front()?.0 {
            return None;
        }
        let following = self.entries.partition_point(|&(start, _)| start <= position);
        let (start, entry) = self.entries.get(following.checked_sub(1)?)?;
        entry.bytes().get((position - *start) as usize..)
    }
}

thread_local! {
    static RUN: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

impl LogReader {
    pub(super) fn new(segments: Arc<Segments>, tail_limit: usize, bookmark: LogPoint) -> Self {
        Self { segments, tail: RwLock::default(), tail_limit, bookmarks: Mutex::new([bookmark].into()) }
    }

    pub(super) fn remember(&self, entry: Entry) {
        let mut tail = self.tail.write();
        tail.bytes += entry.bytes().len();
        tail.entries.push_back((entry.start().position, entry));
        while tail.bytes > self.tail_limit {
            let (_, oldest) = tail.entries.pop_front().expect("bytes were counted");
            tail.bytes -= oldest.bytes().len();
        }
    }

    pub(super) fn forget_from(&self, position: Position) {
        self.bookmarks.lock().retain(|point| point.position <= position);
        let mut tail = self.tail.write();
        while let Some((_, newest)) = tail.entries.pop_back_if(|(start, _)| *start >= position) {
            tail.bytes -= newest.bytes().len();
        }
    }

    /// The entry with this index, if it is in memory.
    pub fn recent_entry(&self, index: EntryIndex) -> Option<Entry> {
        self.tail.read().entry(index).cloned()
    }

    /// Reads an entry that has been written. Reading them in order is quickest.
    pub fn entry(&self, index: EntryIndex) -> Result<Entry, StoreError> {
        let start = self.locate(index)?;
        let segment = self.segments.holding(start.position)?;
        let entry = segment.entry(start.position)?;
        let entry = entry.ok_or_else(|| segment.damaged(start.position, "an entry fails its checksum"))?;
        let mut bookmarks = self.bookmarks.lock();
        bookmarks.retain(|&point| point != start);
        bookmarks.truncate(BOOKMARKS);
        bookmarks.push_front(entry.end());
        Ok(entry)
    }

    /// Where an entry that has been written begins. Thinning leaves records, but no entries.
    pub(super) fn locate(&self, index: EntryIndex) -> Result<LogPoint, StoreError> {
        if let Some(entry) = self.tail.read().entry(index) {
            return Ok(entry.start());
        }
        let known =
            self.bookmarks.lock().iter().copied().filter(|point| point.index <= index).collect::<Vec<_>>();
        let start = self.segments.start_before(index);
        let mut point =
            known.into_iter().fold(start, |best, it| if it.index > best.index { it } else { best });
        let segment = self.segments.holding(point.position)?;
        if segment.extent.is_thinned {
            return Err(StoreError::Removed(point.position));
        }
        while point.index < index {
            let damaged = || segment.damaged(point.position, "an entry's header fails its checksum");
            point = segment.header(point.position)?.ok_or_else(damaged)?.end();
        }
        Ok(point)
    }

    /// Hands the message at each of `spans` to `take`, in turn. Spans that ascend are read quickest.
    ///
    /// Gives `false` if that would mean waiting and `wait` forbids it. Then, as after an error, `take`
    /// may have had some of the messages.
    pub fn visit(
        &self,
        mut spans: &[Span],
        wait: Wait,
        mut take: impl FnMut(&[u8]),
    ) -> Result<bool, StoreError> {
        let mut current = None;
        loop {
            let tail = self.tail.read();
            while let Some((span, bytes)) =
                spans.first().and_then(|span| Some((span, tail.bytes_from(span.position)?)))
            {
                take(record::content_bytes(&bytes[..span.length as usize]));
                spans = &spans[1..];
            }
            let Some(first) = spans.first() else { return Ok(true) };
            drop(tail);

            current
                .take_if(|segment: &mut Arc<Segment>| !segment.extent.positions().contains(&first.position));
            current = match (current, wait) {
                (Some(segment), _) => Some(segment),
                (None, Wait::Allowed) => Some(self.segments.holding(first.position)?),
                (None, Wait::Never) => self.segments.ready(first.position),
            };
            let Some(segment) = &current else { return Ok(false) };
            let (count, window) = next_run(segment, spans)?;
            let run = spans.split_off(..count).expect("a run lies within the spans");
            let mut oversized = Vec::new();
            let read = RUN.with_borrow_mut(|kept| {
                let buffer = if window.end - window.start > MAX_RUN_BYTES { &mut oversized } else { kept };
                read_run(segment, run, window, wait, buffer, |record| take(record::content_bytes(record)))
            })?;
            if !read {
                return Ok(false);
            }
        }
    }

    /// Reads the record at a position that a client named, if one is there, waiting for the device if
    /// need be. Confirm the result against an index before acting on it: the checksum is only 32 bits.
    pub fn record<'b>(
        &self,
        position: Position,
        buffer: &'b mut Vec<u8>,
    ) -> Result<Option<Record<'b>>, StoreError> {
        match self.copy(position, buffer) {
            Ok(None) | Err(StoreError::Removed(_)) => Ok(None),
            Ok(Some(())) => Ok(Record::verify(buffer, self.segments.store, position)),
            Err(error) => Err(error),
        }
    }

    /// Whether [`Self::record`] would find `position` in memory just now.
    pub fn is_in_memory(&self, position: Position) -> bool {
        self.tail.read().bytes_from(position).is_some()
    }

    /// As [`Self::record`], for a position that is known to have been a record's.
    pub fn known_record<'b>(
        &self,
        position: Position,
        buffer: &'b mut Vec<u8>,
    ) -> Result<Record<'b>, StoreError> {
        match self
            .copy(position, buffer)?
            .and_then(|()| Record::verify(buffer, self.segments.store, position))
        {
            Some(record) => Ok(record),
            None => Err(self.segments.holding(position)?.damaged(position, "a record fails its checksum")),
        }
    }

    /// Replaces `buffer` with the bytes that claim to be a record at `position`, if some do.
    fn copy(&self, position: Position, buffer: &mut Vec<u8>) -> Result<Option<()>, StoreError> {
        buffer.clear();
        if let Some(bytes) = self.tail.read().bytes_from(position) {
            let record = record::claimed_length(bytes).and_then(|length| bytes.get(..length as usize));
            return Ok(record.map(|record| buffer.extend_from_slice(record)));
        }
        let segment = self.segments.holding(position)?;
        if segment.extent.is_thinned {
            let span = Span { position, length: 0 };
            let keep = |record: &[u8]| buffer.extend_from_slice(record);
            read_run(&segment, &[span], segment.window(span)?, Wait::Allowed, &mut Vec::new(), keep)?;
            return Ok(Some(()));
        }
        let (mut prefix, offset) = ([0; PREFIX_BYTES], segment.offset(position));
        let Some(length) =
            segment.read(&mut prefix, offset)?.then(|| record::claimed_length(&prefix)).flatten()
        else {
            return Ok(None);
        };
        buffer.resize(length as usize, 0);
        Ok(segment.read(buffer, offset)?.then_some(()))
    }
}

/// How many of `spans` ascend and lie close enough together to be read at once, and the bytes to read.
fn next_run(segment: &Segment, spans: &[Span]) -> Result<(usize, Range<u64>), StoreError> {
    let (mut count, mut window) = (1, segment.window(spans[0])?);
    for [before, span] in spans.array_windows() {
        if span.position < before.end() || span.end() > segment.extent.positions().end {
            break;
        }
        let next = segment.window(*span)?;
        if next.start > window.end + MAX_GAP_BYTES || next.end > window.start + MAX_RUN_BYTES {
            break;
        }
        (count, window.end) = (count + 1, next.end);
    }
    Ok((count, window))
}

/// Hands each record of `run` to `take`, once it has passed its checksum.
fn read_run(
    segment: &Segment,
    run: &[Span],
    window: Range<u64>,
    wait: Wait,
    buffer: &mut Vec<u8>,
    mut take: impl FnMut(&[u8]),
) -> Result<bool, StoreError> {
    let (start, length) = (run[0].position, (window.end - window.start) as usize);
    buffer.resize(buffer.len().max(length), 0);
    let buffer = &mut buffer[..length];
    match wait {
        Wait::Never if !segment.file.read_cached_at(buffer, window.start) => return Ok(false),
        Wait::Allowed if !segment.read(buffer, window.start)? => {
            return Err(segment.damaged(start, "the file is cut short"));
        }
        _ => {}
    }
    let mut blocks = &*buffer;
    for span in run {
        if segment.extent.is_thinned {
            take(thinned::find(segment, &mut blocks, span.position)?);
            continue;
        }
        let record = &buffer[(span.position - start) as usize..][..span.length as usize];
        if !record::is_intact(record, segment.store, span.position) {
            return Err(segment.damaged(span.position, "a record fails its checksum"));
        }
        take(record);
    }
    Ok(true)
}
