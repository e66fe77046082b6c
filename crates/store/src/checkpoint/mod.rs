//! The broker's state and the indexes as of one point in the log, saved in one transaction.
//!
//! All of it can be worked out from the log again, so a file that will not open is replaced.

mod key_runs;
mod queue_runs;
mod shelves;

use std::error::Error;
use std::ops::RangeInclusive;
use std::sync::Arc;

use redb::{
    BackendError, Database, ReadTransaction, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition,
};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

pub use shelves::{ShelfChanges, ShelfId};

use crate::disk::{Access, Disk, File};
use crate::index::{IndexSnapshot, PageCache, PageMiss, QueueIndex};
use crate::{
    EntryIndex, Hold, KeyHash, LogPoint, Millis, Position, QueueKey, QueueOffset, RecentKeys, StoreError,
    StoreId, TopicId,
};

const NAME: &str = "checkpoint.redb";
const DATABASE_CACHE_BYTES: usize = 4 << 20;

/// The latest checkpoint's `head`, `ends` and `state`.
const LATEST: TableDefinition<&str, &[u8]> = TableDefinition::new("latest");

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

/// What a checkpoint adds to the last one.
#[derive(Debug, Default)]
pub struct Snapshot {
    /// In the broker's own encoding.
    pub state: Vec<u8>,
    pub index: IndexSnapshot,
    pub keys: RecentKeys,
    pub shelves: ShelfChanges,
    pub deleted_topics: Vec<TopicId>,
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
        if self.database.begin_read()?.list_tables()?.next().is_none() {
            self.try_save(LogPoint::default(), &Snapshot::default())?;
        }
        let table = self.database.begin_read()?.open_table(LATEST)?;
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
            state: Some(part("state")?).filter(|state| !state.is_empty()),
            index: QueueIndex::restore(ends, self.pages.clone()),
        })
    }

    /// The log must already be durable up to `point`. Afterwards the indexes can `release` what was saved.
    pub fn save(&self, point: LogPoint, snapshot: &Snapshot) -> Result<(), StoreError> {
        let saved =
            self.try_save(point, snapshot).map_err(|problem| std::io::Error::other(problem.to_string()));
        saved.map_err(StoreError::io("save", || self.disk.path(NAME)))
    }

    fn try_save(&self, point: LogPoint, snapshot: &Snapshot) -> Outcome<()> {
        let mut transaction = self.database.begin_write()?;
        // Without this, opening after a crash reads the whole file.
        transaction.set_quick_repair(true);
        queue_runs::save(&transaction, &snapshot.index, &snapshot.deleted_topics)?;
        key_runs::save(&transaction, &snapshot.keys)?;
        shelves::save(&transaction, &snapshot.shelves)?;

        let head = Head {
            store: self.store.0.into(),
            position: point.position.0.into(),
            index: point.index.0.into(),
        };
        let ends: Vec<_> = (snapshot.index.0.iter())
            .map(|(key, queue)| QueueEnd {
                topic: key.topic.0.into(),
                queue: key.queue.into(),
                end: queue.end().0.into(),
            })
            .collect();
        let mut latest = transaction.open_table(LATEST)?;
        for (name, bytes) in
            [("head", head.as_bytes()), ("ends", ends.as_bytes()), ("state", &snapshot.state)]
        {
            latest.insert(name, &*checksummed(bytes))?;
        }
        drop(latest);
        Ok(transaction.commit()?)
    }

    /// Like all that reads the database, this may wait for the device.
    fn read<T>(&self, read: impl FnOnce(&ReadTransaction) -> Outcome<T>) -> Result<T, StoreError> {
        let transaction = self.database.begin_read().map_err(Box::from);
        transaction
            .and_then(|transaction| read(&transaction))
            .map_err(|problem| failure(&*self.disk, problem))
    }

    /// Brings the missing page into the index's cache.
    pub fn load_page(&self, miss: PageMiss) -> Result<(), StoreError> {
        let page = self.read(|transaction| queue_runs::read_page(transaction, miss))?;
        self.pages.0.insert((miss.queue, miss.page_start()), page.into());
        Ok(())
    }

    /// The saved positions that have this hash: all from these times, and maybe others, in no order.
    pub fn find_key(
        &self,
        hash: KeyHash,
        times: &RangeInclusive<Millis>,
    ) -> Result<Vec<Position>, StoreError> {
        self.read(|transaction| key_runs::find(transaction, hash, times))
    }

    pub fn shelf(&self, id: ShelfId) -> Result<Vec<Hold>, StoreError> {
        self.read(|transaction| shelves::read(transaction, id))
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

fn decode<T: FromBytes + Immutable + Unaligned>(value: &[u8]) -> Outcome<&[T]> {
    <[T]>::ref_from_bytes(verified(value)?).map_err(|_| "a value has the wrong length".into())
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
