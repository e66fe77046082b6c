//! Reading records by position: the log's end from memory, the rest from its files.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::RwLock;

use super::entry::Entry;
use super::record::{self, Content, PREFIX_BYTES, Record, Span};
use super::segments::{Segment, Segments};
use crate::{Position, StoreError};

/// Reading over a gap of this size costs about as much as one more system call.
const MAX_GAP_BYTES: u64 = 4 << 10;
/// Keeps one read within the processor's cache.
const MAX_RUN_BYTES: u64 = 256 << 10;
/// No record is longer, since a message arrives in one frame and gains little on the way.
const MAX_RECORD_BYTES: u32 = 17 << 20;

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
    pub(super) fn new(segments: Arc<Segments>, tail_limit: usize) -> Self {
        Self { segments, tail: RwLock::default(), tail_limit }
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
        let mut tail = self.tail.write();
        while let Some((_, newest)) = tail.entries.pop_back_if(|(start, _)| *start >= position) {
            tail.bytes -= newest.bytes().len();
        }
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

            current.take_if(|(_, positions): &mut (_, Range<Position>)| !positions.contains(&first.position));
            let (segment, positions) = match &current {
                Some(current) => current,
                None => current
                    .insert((self.segments.holding(first.position)?, self.segments.around(first.position))),
            };
            let run =
                spans.split_off(..run_length(spans, positions.end)).expect("a run lies within the spans");
            let mut oversized = Vec::new();
            let read = RUN.with_borrow_mut(|kept| {
                let buffer = if u64::from(first.length) > MAX_RUN_BYTES { &mut oversized } else { kept };
                Self::read_run(segment, run, wait, buffer, &mut take)
            })?;
            if !read {
                return Ok(false);
            }
        }
    }

    fn read_run(
        segment: &Segment,
        run: &[Span],
        wait: Wait,
        buffer: &mut Vec<u8>,
        take: &mut impl FnMut(&[u8]),
    ) -> Result<bool, StoreError> {
        let start = run[0].position;
        let length = (run[run.len() - 1].end() - start) as usize;
        buffer.resize(buffer.len().max(length), 0);
        let buffer = &mut buffer[..length];
        match wait {
            Wait::Never if !segment.file.read_cached_at(buffer, segment.offset(start)) => return Ok(false),
            Wait::Allowed if !segment.read(buffer, start)? => {
                return Err(
                    segment.damaged(start, "the file is cut short, or the next segment file is missing")
                );
            }
            _ => {}
        }
        for span in run {
            let record = &buffer[(span.position - start) as usize..][..span.length as usize];
            if !record::is_intact(record, span.position) {
                return Err(segment.damaged(span.position, "a record fails its checksum"));
            }
            take(record::content_bytes(record));
        }
        Ok(true)
    }

    /// Reads whatever looks like a record at `position`, waiting for the device if need be.
    ///
    /// Bytes inside a message's body can be made to look like one. If a client chose `position`,
    /// confirm the result against the queue index.
    pub fn record<'b>(
        &self,
        position: Position,
        buffer: &'b mut Vec<u8>,
    ) -> Result<Option<Record<'b>>, StoreError> {
        if !self.copy(position, PREFIX_BYTES, buffer)? {
            return Ok(None);
        }
        let Some(length) = record::claimed_length(buffer).filter(|&length| length <= MAX_RECORD_BYTES) else {
            return Ok(None);
        };
        if !self.copy(position, length as usize, buffer)? || !record::is_intact(buffer, position) {
            return Ok(None);
        }
        Ok(Content::parse(buffer).map(|content| Record { span: Span { position, length }, content }))
    }

    /// Whether [`Self::record`] would find `position` in memory just now.
    pub fn is_in_memory(&self, position: Position) -> bool {
        self.tail.read().bytes_from(position).is_some()
    }

    /// As [`Self::record`], for a position that is known to be a record's.
    pub fn known_record<'b>(
        &self,
        position: Position,
        buffer: &'b mut Vec<u8>,
    ) -> Result<Record<'b>, StoreError> {
        match self.record(position, buffer)? {
            Some(record) => Ok(record),
            None => Err(self.segments.holding(position)?.damaged(position, "a record fails its checksum")),
        }
    }

    /// Replaces `buffer` with bytes of the log, or gives `false` if there are not that many.
    fn copy(&self, position: Position, length: usize, buffer: &mut Vec<u8>) -> Result<bool, StoreError> {
        buffer.clear();
        if let Some(bytes) = self.tail.read().bytes_from(position) {
            return Ok(bytes.get(..length).map(|bytes| buffer.extend_from_slice(bytes)).is_some());
        }
        let segment = self.segments.holding(position)?;
        // The system refuses an offset that is not a signed integer, instead of reading nothing.
        if i64::try_from((position + length as u64).0).is_err() {
            return Ok(false);
        }
        buffer.resize(length, 0);
        segment.read(buffer, position)
    }
}

/// How many of `spans` lie close enough together, before `segment_end`, to be read at once.
fn run_length(spans: &[Span], segment_end: Position) -> usize {
    let limit = segment_end.min(spans[0].position + MAX_RUN_BYTES);
    let close = |[before, span]: &&[Span; 2]| {
        (before.end()..=before.end() + MAX_GAP_BYTES).contains(&span.position) && span.end() <= limit
    };
    1 + spans.array_windows().take_while(close).count()
}
