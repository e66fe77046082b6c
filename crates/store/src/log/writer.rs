//! The one owner of the log's end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;
use zerocopy::IntoBytes;

use super::appender::Appender;
use super::entry::{Entry, EntryKind, LogPoint, Origin, Stamp};
use super::segment::Segment;
use super::{Batch, LogReader, Replayed, Sealed, Segments, recovery};
use crate::disk::{Access, BLOCK_BYTES};
use crate::{EntryIndex, Position, StoreError};

#[derive(Debug, Clone, Copy)]
pub struct LogOptions {
    /// A segment takes entries until it is this long.
    pub segment_bytes: u64,
    /// How much of the log's end readers get from memory.
    pub tail_bytes: usize,
    /// Bypass the page cache, which is quicker when every write is synced anyway.
    pub direct_io: bool,
}

impl Default for LogOptions {
    fn default() -> Self {
        Self { segment_bytes: 256 << 20, tail_bytes: 64 << 20, direct_io: true }
    }
}

pub struct Log {
    options: LogOptions,
    segments: Arc<Segments>,
    appender: Appender,
    written: LogPoint,
    syncer: Arc<Syncer>,
    reader: Arc<LogReader>,
}

impl Log {
    /// Opens the log and hands all of it from `from` on to `apply`. All of that is durable by the time
    /// this returns.
    pub fn open<E: From<StoreError>>(
        segments: Arc<Segments>,
        options: LogOptions,
        from: LogPoint,
        apply: impl FnMut(Replayed) -> Result<(), E>,
    ) -> Result<Self, E> {
        let written = recovery::replay(&segments, from, apply)?;
        let appender = appender_at(&segments, options, written.position)?;
        let syncer = Arc::new(Syncer {
            written: Mutex::new((appender.segment.clone(), written.position)),
            syncing: Mutex::new(()),
            durable: AtomicU64::new(written.position.0),
            poisoned: AtomicBool::new(false),
        });
        let reader = Arc::new(LogReader::new(segments.clone(), options.tail_bytes, from));
        Ok(Self { options, segments, appender, written, syncer, reader })
    }

    pub fn reader(&self) -> Arc<LogReader> {
        self.reader.clone()
    }

    pub fn syncer(&self) -> Arc<Syncer> {
        self.syncer.clone()
    }

    /// The end of what has been written, which may be past what is durable.
    pub fn end(&self) -> LogPoint {
        self.written
    }

    /// Empties `batch` into the next entry and writes it. It is not durable until synced.
    pub fn append(
        &mut self,
        kind: EntryKind,
        origin: Origin,
        batch: &mut Batch,
    ) -> Result<Sealed, StoreError> {
        let sealed = batch.seal(&Stamp { store: self.segments.store, kind, origin, start: self.written });
        self.write(std::slice::from_ref(&sealed.entry)).map(|()| sealed)
    }

    /// Writes entries that continue the log. They are not durable until synced.
    pub fn write(&mut self, entries: &[Entry]) -> Result<(), StoreError> {
        let follow = |end: LogPoint, entry: &Entry| (entry.start() == end).then(|| entry.end());
        let end = entries.iter().try_fold(self.written, follow).expect("an entry does not continue the log");
        if self.appender.segment.offset(self.written.position) >= self.options.segment_bytes {
            self.roll()?;
        }
        self.syncer.clone().unless_poisoned(|| {
            let parts: Vec<_> = entries.iter().map(|entry| entry.parts(self.syncer.durable())).collect();
            let parts: Vec<_> =
                parts.iter().flat_map(|(header, records)| [header.as_bytes(), records]).collect();
            self.appender.append(&parts).map_err(self.appender.segment.failed("write"))?;
            self.set_end(end);
            entries.iter().for_each(|entry| self.reader.remember(entry.clone()));
            Ok(())
        })
    }

    /// Seals the last segment, unless it is empty, and begins another.
    pub fn roll(&mut self) -> Result<(), StoreError> {
        self.syncer.clone().unless_poisoned(|| {
            if self.appender.segment.extent.start != self.written {
                self.syncer.sync(self.written.position)?;
                self.segments.roll(self.written)?;
                self.appender = appender_at(&self.segments, self.options, self.written.position)?;
            }
            Ok(())
        })
    }

    /// Durably drops the entry with this index and all after it, as a replica does when a new
    /// leader lacks them. They must not have been committed.
    pub fn truncate(&mut self, index: EntryIndex) -> Result<(), StoreError> {
        if index >= self.written.index {
            return Ok(());
        }
        let end = self.reader.locate(index)?;
        let syncer = self.syncer.clone();
        let _no_sync_meanwhile = syncer.syncing.lock();
        syncer.unless_poisoned(|| {
            self.reader.forget_from(end.position);
            self.segments.cut(end.position)?;
            self.appender = appender_at(&self.segments, self.options, end.position)?;
            self.set_end(end);
            syncer.durable.store(end.position.0, Ordering::Release);
            Ok(())
        })
    }

    fn set_end(&mut self, end: LogPoint) {
        self.written = end;
        *self.syncer.written.lock() = (self.appender.segment.clone(), end.position);
    }
}

fn appender_at(segments: &Segments, options: LogOptions, end: Position) -> Result<Appender, StoreError> {
    let segment = segments.holding(end)?;
    let length = segment.offset(end);
    let mut partial_block = vec![0; length as usize % BLOCK_BYTES];
    let block_offset = length - partial_block.len() as u64;
    segment.file.read_at(&mut partial_block, block_offset).map_err(segment.failed("read"))?;
    let access = if options.direct_io { Access::Direct } else { Access::Existing };
    Appender::new(segments.open_file(segment.extent, access)?, length, &partial_block)
        .map_err(segment.failed("buffer"))
}

/// Makes the log durable. It is apart from [`Log`] so that a write can overlap a sync.
pub struct Syncer {
    /// The last segment, and how far it has been written.
    written: Mutex<(Arc<Segment>, Position)>,
    /// One sync at a time: of two at once, only one might be told of a failure.
    syncing: Mutex<()>,
    durable: AtomicU64,
    poisoned: AtomicBool,
}

impl Syncer {
    pub fn durable(&self) -> Position {
        Position(self.durable.load(Ordering::Acquire))
    }

    pub fn written(&self) -> Position {
        self.written.lock().1
    }

    /// Returns once all that was written before `through` is durable.
    pub fn sync(&self, through: Position) -> Result<(), StoreError> {
        let _syncing = self.syncing.lock();
        self.unless_poisoned(|| {
            if self.durable() < through {
                let (segment, written) = self.written.lock().clone();
                segment.file.sync().map_err(segment.failed("sync"))?;
                self.durable.store(written.0, Ordering::Release);
            }
            Ok(())
        })
    }

    /// After a failure the kernel may have dropped the data, and a retry would report success.
    fn unless_poisoned<T>(&self, change: impl FnOnce() -> Result<T, StoreError>) -> Result<T, StoreError> {
        if self.poisoned.load(Ordering::Acquire) {
            return Err(StoreError::Poisoned);
        }
        change().inspect_err(|_| self.poisoned.store(true, Ordering::Release))
    }
}
