//! The broker's state and the queue index as of one point in the log, saved in one transaction.
//!
//! All of it can be worked out from the log again, so a file that will not open is replaced.

use std::error::Error;
use std::sync::Arc;

use redb::{
    BackendError, Database, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition, TableError,
};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::disk::{Access, Disk, File};
use crate::index::{IndexEntry, IndexSnapshot, PAGE_ENTRIES, PageCache, PageMiss, QueueIndex};
use crate::{EntryIndex, LogPoint, Position, QueueKey, QueueOffset, StoreError, StoreId, TopicId};

const NAME: &str = "checkpoint.redb";
const DATABASE_CACHE_BYTES: usize = 4 << 20;

/// The latest checkpoint's `head`, `ends` and `state`.
const LATEST: TableDefinition<&str, &[u8]> = TableDefinition::new("latest");
/// Runs of index entries by topic, queue and first offset. No run crosses a page's boundary, and
/// none is ever rewritten, so a checkpoint costs only what is new.
const RUNS: TableDefinition<(u32, u32, u64), &[u8]> = TableDefinition::new("runs");

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Head {
    store: U64,
    position: U64,
    index: U64,
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct QueueEnd {
    topic: U32,
    queue: U32,
    end: U64,
}

type Outcome<T> = Result<T, Box<dyn Error>>;

pub struct Checkpoint {
    /// Everything before this point is reflected in the state and the index, and nothing after.
    pub point: LogPoint,
    /// In the broker's own encoding, or `None` before the first checkpoint.
    pub state: Option<Vec<u8>>,
    pub index: QueueIndex,
}

pub struct Checkpoints {
    disk: Arc<dyn Disk>,
    store: StoreId,
    database: Database,
    pages: Arc<PageCache>,
}

impl Checkpoints {
    pub fn open(disk: Arc<dyn Disk>, store: StoreId) -> Result<(Self, Checkpoint), StoreError> {
        Self::try_open(&disk, store).or_else(|problem| {
            tracing::warn!("rebuilding {} from the log: {problem}", disk.path(NAME).display());
            disk.remove(NAME).map_err(StoreError::io("replace", || disk.path(NAME)))?;
            Self::try_open(&disk, store).map_err(|problem| failure(&*disk, problem))
        })
    }

    fn try_open(disk: &Arc<dyn Disk>, store: StoreId) -> Outcome<(Self, Checkpoint)> {
        let file = Backend(disk.open(NAME, Access::Create)?);
        let database = Database::builder().set_cache_size(DATABASE_CACHE_BYTES).create_with_backend(file)?;
        let checkpoints = Self { disk: disk.clone(), store, database, pages: Arc::default() };
        let latest = checkpoints.latest()?;
        Ok((checkpoints, latest))
    }

    fn latest(&self) -> Outcome<Checkpoint> {
        let table = match self.database.begin_read()?.open_table(LATEST) {
            Err(TableError::TableDoesNotExist(_)) => {
                let index = QueueIndex::restore(std::iter::empty(), self.pages.clone());
                return Ok(Checkpoint { point: LogPoint::default(), state: None, index });
            }
            table => table?,
        };
        let part = |name| -> Outcome<Vec<u8>> {
            Ok(verified(table.get(name)?.ok_or("a part is missing")?.value())?.to_vec())
        };
        let head = Head::read_from_bytes(&part("head")?).map_err(|error| error.to_string())?;
        if head.store != self.store.0 {
            return Err("it belongs to another store".into());
        }
        let ends = part("ends")?;
        let ends =
            <[QueueEnd]>::ref_from_bytes(&ends).map_err(|error| error.to_string())?.iter().map(|end| {
                (
                    QueueKey { topic: TopicId(end.topic.get()), queue: end.queue.get() },
                    QueueOffset(end.end.get()),
                )
            });
        Ok(Checkpoint {
            point: LogPoint { position: Position(head.position.get()), index: EntryIndex(head.index.get()) },
            state: Some(part("state")?),
            index: QueueIndex::restore(ends, self.pages.clone()),
        })
    }

    /// The log must already be durable up to `point`. Afterwards, [`QueueIndex::release`] the snapshot.
    pub fn save(&self, point: LogPoint, state: &[u8], index: &IndexSnapshot) -> Result<(), StoreError> {
        let saved =
            self.try_save(point, state, index).map_err(|problem| std::io::Error::other(problem.to_string()));
        saved.map_err(StoreError::io("save", || self.disk.path(NAME)))
    }

    fn try_save(&self, point: LogPoint, state: &[u8], index: &IndexSnapshot) -> Outcome<()> {
        let mut transaction = self.database.begin_write()?;
        // Without this, opening after a crash reads the whole file.
        transaction.set_quick_repair(true);

        let mut queues: Vec<_> = index.0.iter().collect();
        queues.sort_unstable_by_key(|(key, _)| *key);
        let mut runs = transaction.open_table(RUNS)?;
        let mut ends = Vec::with_capacity(queues.len());
        for (QueueKey { topic: TopicId(topic), queue }, entries) in queues {
            ends.push(QueueEnd {
                topic: (*topic).into(),
                queue: (*queue).into(),
                end: entries.end().0.into(),
            });
            let (mut offset, mut rest) = (entries.saved.0, &entries.recent[..]);
            while !rest.is_empty() {
                let room = (PAGE_ENTRIES - offset % PAGE_ENTRIES) as usize;
                let (run, later) = rest.split_at(room.min(rest.len()));
                runs.insert((*topic, *queue, offset), &*checksummed(run.as_bytes()))?;
                (offset, rest) = (offset + run.len() as u64, later);
            }
        }
        drop(runs);

        let head = Head {
            store: self.store.0.into(),
            position: point.position.0.into(),
            index: point.index.0.into(),
        };
        let mut latest = transaction.open_table(LATEST)?;
        for (name, bytes) in [("head", head.as_bytes()), ("ends", ends.as_bytes()), ("state", state)] {
            latest.insert(name, &*checksummed(bytes))?;
        }
        drop(latest);
        Ok(transaction.commit()?)
    }

    /// Brings the missing page into the index's cache, waiting for the device if need be.
    pub fn load_page(&self, miss: PageMiss) -> Result<(), StoreError> {
        let page = self.read_page(miss).map_err(|problem| failure(&*self.disk, problem))?;
        self.pages.0.insert((miss.queue, miss.page_start()), page.into());
        Ok(())
    }

    fn read_page(&self, miss: PageMiss) -> Outcome<Vec<IndexEntry>> {
        let key = |offset: QueueOffset| (miss.queue.topic.0, miss.queue.queue, offset.0);
        let start = miss.page_start();
        let runs = self.database.begin_read()?.open_table(RUNS)?;
        let mut page = Vec::new();
        for run in runs.range(key(start)..key(start + PAGE_ENTRIES))? {
            let (first, bytes) = run?;
            if first.value() != key(start + page.len() as u64) {
                break;
            }
            page.extend(
                <[IndexEntry]>::ref_from_bytes(verified(bytes.value())?)
                    .map_err(|error| error.to_string())?,
            );
        }
        if start + page.len() as u64 <= miss.offset {
            return Err(format!("it lacks offset {} of {:?}", miss.offset, miss.queue).into());
        }
        Ok(page)
    }
}

fn failure(disk: &dyn Disk, problem: Box<dyn Error>) -> StoreError {
    StoreError::Checkpoint { path: disk.path(NAME), problem: problem.to_string() }
}

/// The database checks its own checksums only when it repairs itself.
fn checksummed(bytes: &[u8]) -> Vec<u8> {
    [bytes, &crc32fast::hash(bytes).to_le_bytes()].concat()
}

fn verified(value: &[u8]) -> Outcome<&[u8]> {
    match value.split_last_chunk() {
        Some((bytes, checksum)) if crc32fast::hash(bytes).to_le_bytes() == *checksum => Ok(bytes),
        _ => Err("a value fails its checksum".into()),
    }
}

/// Puts the database on our [`Disk`].
#[derive(Debug)]
struct Backend(Arc<dyn File>);

impl StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.size()?)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.0.read_at(out, offset)?)
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        Ok(self.0.set_size(length)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.0.sync()?)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        Ok(self.0.write_at(bytes, offset)?)
    }
}
