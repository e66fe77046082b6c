//! The files that the log is divided into.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::RwLock;
use quick_cache::sync::Cache;

use super::entry::{Entry, HEADER_BYTES, Header, LogPoint};
use crate::disk::{Access, Disk, File};
use crate::{EntryIndex, Position, StoreError, StoreId};

/// Descriptors kept for reading, however long the log is.
const OPEN_FILES: usize = 64;

/// A segment is named after the position and index of its first entry.
fn name(start: LogPoint) -> String {
    format!("{:020}-{}.log", start.position.0, start.index.0)
}

fn parse_name(text: &str) -> Option<LogPoint> {
    let (position, index) = text.strip_suffix(".log")?.split_once('-')?;
    let start =
        LogPoint { position: Position(position.parse().ok()?), index: EntryIndex(index.parse().ok()?) };
    (name(start) == text).then_some(start)
}

pub(crate) fn is_segment(name: &str) -> bool {
    parse_name(name).is_some()
}

pub(super) struct Segments {
    disk: Arc<dyn Disk>,
    pub store: StoreId,
    /// Ascending.
    starts: RwLock<Vec<LogPoint>>,
    open: Cache<Position, Arc<Segment>>,
}

pub(super) struct Segment {
    pub start: LogPoint,
    pub file: Arc<dyn File>,
    path: PathBuf,
    store: StoreId,
}

impl Segments {
    pub fn list(disk: Arc<dyn Disk>, store: StoreId) -> Result<Self, StoreError> {
        let names = disk.list().map_err(StoreError::io("list", || disk.path("")))?;
        let mut starts: Vec<_> = names.iter().filter_map(|name| parse_name(name)).collect();
        starts.sort_by_key(|start| start.position);
        Ok(Self { disk, store, starts: RwLock::new(starts), open: Cache::new(OPEN_FILES) })
    }

    pub fn last_start(&self) -> Option<LogPoint> {
        self.starts.read().last().copied()
    }

    /// The start of the last segment whose start `precedes` some point.
    pub fn find(&self, precedes: impl FnMut(&LogPoint) -> bool) -> Option<LogPoint> {
        let starts = self.starts.read();
        starts[..starts.partition_point(precedes)].last().copied()
    }

    /// The positions of the segment that holds `position`. The last one has no end.
    pub fn around(&self, position: Position) -> Range<Position> {
        let starts = self.starts.read();
        let (before, after) = starts.split_at(starts.partition_point(|start| start.position <= position));
        before.last().map_or(position, |start| start.position)
            ..after.first().map_or(Position(u64::MAX), |start| start.position)
    }

    /// The segment that should hold `position`.
    pub fn holding(&self, position: Position) -> Result<Arc<Segment>, StoreError> {
        let start = self.find(|start| start.position <= position).ok_or_else(|| StoreError::Damaged {
            path: self.disk.path(""),
            position,
            problem: "the segment file is missing",
        })?;
        self.open.get_or_insert_with(&start.position, || self.open(start, Access::Existing).map(Arc::new))
    }

    pub fn open(&self, start: LogPoint, access: Access) -> Result<Segment, StoreError> {
        let path = self.disk.path(&name(start));
        let file = self.disk.open(&name(start), access).map_err(StoreError::io("open", || path.clone()))?;
        Ok(Segment { start, file, path, store: self.store })
    }

    /// Durably adds an empty segment at the end.
    pub fn create(&self, start: LogPoint) -> Result<(), StoreError> {
        let segment = self.open(start, Access::Create)?;
        self.disk.sync_directory().map_err(segment.failed("create"))?;
        self.starts.write().push(start);
        Ok(())
    }

    /// Durably drops everything from `end` on, and makes all before it durable. The last segment
    /// goes first, so that a crash midway leaves a log with no hole in it.
    pub fn cut(&self, end: Position) -> Result<(), StoreError> {
        while let Some(last) = self.last_start().filter(|last| last.position > end) {
            self.starts.write().pop();
            self.open.remove(&last.position);
            let removed = self.disk.remove(&name(last)).and_then(|()| self.disk.sync_directory());
            removed.map_err(StoreError::io("remove", || self.disk.path(&name(last))))?;
        }
        let segment = self.holding(end)?;
        (segment.file.set_size(segment.offset(end)))
            .and_then(|()| segment.file.sync())
            .and_then(|()| self.disk.sync_directory())
            .map_err(segment.failed("truncate"))
    }
}

impl Segment {
    pub fn offset(&self, position: Position) -> u64 {
        position - self.start.position
    }

    pub fn failed(&self, action: &'static str) -> impl FnOnce(io::Error) -> StoreError {
        StoreError::io(action, || self.path.clone())
    }

    pub fn damaged(&self, position: Position, problem: &'static str) -> StoreError {
        StoreError::Damaged { path: self.path.clone(), position, problem }
    }

    /// Fills `buffer`, or gives `false` if the file ends first.
    pub fn read(&self, buffer: &mut [u8], position: Position) -> Result<bool, StoreError> {
        match self.file.read_at(buffer, self.offset(position)) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
            result => result.map(|()| true).map_err(self.failed("read")),
        }
    }

    /// The header at `point`, or `None` if no sound one is there.
    pub fn header(&self, point: LogPoint) -> Result<Option<Header>, StoreError> {
        let mut bytes = [0; HEADER_BYTES];
        let header = self
            .read(&mut bytes, point.position)?
            .then(|| Header::verify(&bytes, self.store, point.position));
        Ok(header.flatten().filter(|header| header.start() == point))
    }

    /// The entry at `point`, or `None` if no sound one is there.
    pub fn entry(&self, point: LogPoint) -> Result<Option<Entry>, StoreError> {
        let Some(header) = self.header(point)? else { return Ok(None) };
        let mut bytes = vec![0; header.length()];
        Ok(self.read(&mut bytes, point.position)?.then(|| Entry::verify(&header, bytes)).flatten())
    }
}
