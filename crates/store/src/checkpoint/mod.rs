//! The broker's state and the indexes as of one point in the log, saved in one transaction.
//!
//! All of it can be worked out again from the log and the [`Base`], so a file that fails is discarded.

mod backend;
mod base;
mod database;
mod key_runs;
mod ledger;
mod queue_runs;
mod shelves;

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Mutex, MutexGuard};
use redb::{ReadTransaction, ReadableTable, TableDefinition};

pub(crate) use base::NAME as BASE_NAME;
pub use base::{Base, Settled};
pub use ledger::Pin;
pub(crate) use ledger::{Ledger, Sieve};
pub use shelves::{ShelfChanges, ShelfId};

use self::database::{Database, NAME, Outcome};
use self::ledger::Posting;
use crate::disk::{self, Access, Disk};
use crate::index::{IndexSnapshot, PageCache, PageMiss, QueueIndex};
use crate::{
    Hold, IndexEntry, KeyHash, Lineage, LogPoint, Millis, Position, QueueKey, QueueOffset, RecentKeys,
    Segments, Span, StoreError, StoreId,
};

/// The latest checkpoint's `base` and `ledger`.
const LATEST: TableDefinition<&str, &[u8]> = TableDefinition::new("latest");

/// Where a restart begins.
pub struct Checkpoint {
    pub base: Base,
    /// Whether `index` and the other indexes are as of the base. If not, they are empty, and the whole log
    /// must be replayed to fill them.
    pub is_indexed: bool,
    pub index: QueueIndex,
}

impl Checkpoint {
    pub fn replay_from(&self) -> LogPoint {
        if self.is_indexed { self.base.point } else { LogPoint::default() }
    }
}

/// What a checkpoint adds to the last one.
#[derive(Debug, Default)]
pub struct Snapshot {
    pub point: LogPoint,
    pub taken_at: Millis,
    /// In the broker's own encoding. Empty in the midst of a rebuild, from which no restart can go on.
    pub state: Vec<u8>,
    pub lineage: Lineage,
    pub index: IndexSnapshot,
    pub keys: RecentKeys,
    pub shelves: ShelfChanges,
    /// Since the last checkpoint.
    pub pins: Vec<Pin>,
    /// Every timer that is due before this has ended.
    pub pending_from: Millis,
    /// All the held messages that wait for a decision, ascending.
    pub undecided: Vec<Span>,
    /// How long new files are left as they were written, if none of their messages expires.
    pub spare_ms: u64,
}

pub struct Checkpoints {
    disk: Arc<dyn Disk>,
    segments: Arc<Segments>,
    database: Database,
    pages: Arc<PageCache>,
    /// With the point that it is as of.
    ledger: Mutex<(LogPoint, Ledger)>,
    is_discarded: AtomicBool,
}

/// `None` unless there is one that a restart can go on from.
fn latest(transaction: &ReadTransaction, store: StoreId) -> Outcome<Option<(Base, Ledger)>> {
    if transaction.list_tables()?.next().is_none() {
        return Ok(None);
    }
    let table = transaction.open_table(LATEST)?;
    let part = |name| -> Outcome<_> { Ok(table.get(name)?.ok_or("a part is missing")?) };
    let base = Base::decode(part("base")?.value(), store)?;
    let ledger = postcard::from_bytes(part("ledger")?.value())?;
    Ok((!base.state.is_empty()).then_some((base, ledger)))
}

impl Checkpoints {
    pub fn open(disk: Arc<dyn Disk>, segments: Arc<Segments>) -> Result<(Self, Checkpoint), StoreError> {
        let (store, thinned) = (segments.store, segments.thinned_until());
        let filed = Base::read(&*disk, store, thinned);
        let least = filed.as_ref().map_or(thinned, |base| base.point.position);
        let found = Database::open(&*disk, Access::Create, false).and_then(|database| {
            let latest = database.read(|transaction| latest(transaction, store))?;
            Ok(latest.filter(|(base, _)| base.point.position >= least).map(|latest| (database, latest)))
        });
        match found {
            Ok(Some((database, (base, ledger)))) => {
                if let Err(error) = filed {
                    tracing::warn!("writing the base again from the checkpoint, in place of this: {error}");
                    base.write(&*disk, store)?;
                }
                let checkpoints = Self::new(disk, segments, database, (base.point, ledger));
                let checkpoint = checkpoints.indexed(base);
                Ok((checkpoints, checkpoint))
            }
            Ok(None) => Self::start_over(disk, segments, filed?),
            Err(problem) => {
                tracing::warn!("{}", unusable(&*disk, problem));
                Self::start_over(disk, segments, filed?)
            }
        }
    }

    fn indexed(&self, base: Base) -> Checkpoint {
        let index = QueueIndex::restore(base.queues.iter().copied(), self.pages.clone());
        Checkpoint { base, is_indexed: true, index }
    }

    /// The latest, for a broker to begin again from while the store stays open.
    pub fn latest(&self) -> Result<Checkpoint, StoreError> {
        self.base().map(|base| self.indexed(base))
    }

    /// The latest checkpoint's, which is blank before the first.
    pub fn base(&self) -> Result<Base, StoreError> {
        let found = self.read(|transaction| latest(transaction, self.segments.store))?;
        Ok(found.map(|(base, _)| base).unwrap_or_default())
    }

    /// Discards the indexes.
    pub(crate) fn start_over(
        disk: Arc<dyn Disk>,
        segments: Arc<Segments>,
        base: Base,
    ) -> Result<(Self, Checkpoint), StoreError> {
        Self::discard(&*disk)?;
        let database = Database::open(&*disk, Access::Create, false).map_err(|it| unusable(&*disk, it))?;
        disk.sync_directory().map_err(StoreError::io("create", || disk.path(NAME)))?;
        let ledger = Ledger::starting_from(base.settled.clone());
        let checkpoints = Self::new(disk, segments, database, (LogPoint::default(), ledger));
        // This makes the tables, for reads to find.
        checkpoints.save(&mut Snapshot::default())?;
        let emptied = base.queues.iter().map(|(queue, summary)| (*queue, summary.emptied()));
        let index = QueueIndex::restore(emptied, checkpoints.pages.clone());
        Ok((checkpoints, Checkpoint { base, is_indexed: false, index }))
    }

    fn new(
        disk: Arc<dyn Disk>,
        segments: Arc<Segments>,
        database: Database,
        ledger: (LogPoint, Ledger),
    ) -> Self {
        let (pages, is_discarded) = Default::default();
        Self { disk, segments, database, pages, ledger: Mutex::new(ledger), is_discarded }
    }

    pub(crate) fn discard(disk: &dyn Disk) -> Result<(), StoreError> {
        disk::remove_if_present(disk, NAME).map_err(StoreError::io("discard", || disk.path(NAME)))
    }

    /// The latest checkpoint's base, after a check of every page of the file.
    pub(crate) fn examine(disk: &dyn Disk, store: StoreId) -> Result<Option<Base>, StoreError> {
        if !disk.list().map_err(StoreError::io("list", || disk.path("")))?.iter().any(|name| name == NAME) {
            return Ok(None);
        }
        let found = Database::open(disk, Access::Existing, true)
            .and_then(|database| database.read(|transaction| latest(transaction, store)));
        Ok(found.map_err(|problem| unusable(disk, problem))?.map(|(base, _)| base))
    }

    /// The holds on every shelf of the file that `wanted` accepts, from a store that nothing has open.
    pub(crate) fn shelved(disk: &dyn Disk, wanted: impl Fn(&Hold) -> bool) -> Result<Vec<Hold>, StoreError> {
        let found = Database::open(disk, Access::Existing, false)
            .and_then(|database| database.read(|transaction| shelves::search(transaction, wanted)));
        found.map_err(|problem| unusable(disk, problem))
    }

    /// After one failure nothing more is read or written, since what is there cannot be trusted.
    fn using<T>(&self, work: impl FnOnce(&Database) -> Outcome<T>) -> Result<T, StoreError> {
        if self.is_discarded.load(Ordering::Acquire) {
            return Err(unusable(&*self.disk, "it has failed before".into()));
        }
        work(&self.database).or_else(|problem| {
            if !self.is_discarded.swap(true, Ordering::AcqRel) {
                Self::discard(&*self.disk)?;
            }
            Err(unusable(&*self.disk, problem))
        })
    }

    /// Like all that reads the database, this may wait for the device.
    fn read<T>(&self, read: impl FnOnce(&ReadTransaction) -> Outcome<T>) -> Result<T, StoreError> {
        self.using(|database| database.read(read))
    }

    /// The log must already be durable up to the snapshot's point. Afterwards the indexes can `release`
    /// what was saved.
    pub fn save(&self, snapshot: &mut Snapshot) -> Result<(), StoreError> {
        let (saved_at, ledger) = &mut *self.ledger.lock();
        let Snapshot { point, taken_at, index, .. } = snapshot;
        index.changes.sort_unstable_by_key(|change| change.queue);
        let save = |transaction: &redb::WriteTransaction| {
            let spared_until = *taken_at + snapshot.spare_ms;
            let mut posting = Posting { ledger, segments: &self.segments, spared_until };
            posting.add_pins(&snapshot.pins, snapshot.pending_from, *taken_at);
            queue_runs::save(transaction, &mut index.changes, &mut posting)?;
            key_runs::save(transaction, &snapshot.keys)?;
            shelves::save(transaction, &snapshot.shelves)?;
            ledger.unpin(point.position, snapshot.pending_from, &index.deleted_topics);
            ledger.undecided = std::mem::take(&mut snapshot.undecided);

            let (queues, state) = (index.summaries(), std::mem::take(&mut snapshot.state));
            let (settled, lineage) = (ledger.settled.clone(), snapshot.lineage.clone());
            let base = Base { point: *point, queues, settled, lineage, state };
            let mut latest = transaction.open_table(LATEST)?;
            latest.insert("base", &*base.encode(self.segments.store))?;
            latest.insert("ledger", &*postcard::to_stdvec(ledger)?)?;
            self.pages.note_pruning(index);
            Ok(())
        };
        self.using(|database| database.write(save))?;
        *saved_at = snapshot.point;
        Ok(())
    }

    /// Brings the missing page into the index's cache.
    pub fn load_page(&self, miss: PageMiss) -> Result<(), StoreError> {
        self.read(|transaction| {
            let page = queue_runs::page(transaction, miss.queue, miss.offset)?;
            let is_sound = self.pages.insert(miss, page);
            if is_sound { Ok(()) } else { Err(queue_runs::lacking(miss.queue, miss.offset).into()) }
        })
    }

    /// From 1 to `most` saved entries, from `offset` on. They are not cached.
    pub fn entries(
        &self,
        queue: QueueKey,
        offset: QueueOffset,
        most: usize,
    ) -> Result<Vec<IndexEntry>, StoreError> {
        self.read(|transaction| {
            let page = queue_runs::page(transaction, queue, offset)?;
            let entries = page.from(offset).ok_or_else(|| queue_runs::lacking(queue, offset))?;
            Ok(entries[..most.min(entries.len())].to_vec())
        })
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

    pub(crate) fn ledger(&self) -> MutexGuard<'_, (LogPoint, Ledger)> {
        self.ledger.lock()
    }

    /// Copies the latest checkpoint's base to its own file, and gives it.
    pub fn file_base(&self) -> Result<Base, StoreError> {
        let base = self.base()?;
        assert!(!base.is_blank(), "there is no checkpoint");
        base.write(&*self.disk, self.segments.store).map(|()| base)
    }

    /// Of the records among `thinned`, only those at `kept` are left.
    pub(crate) fn forget(&self, thinned: Range<Position>, kept: &[Position]) -> Result<(), StoreError> {
        self.ledger.lock().1.forget(thinned.clone());
        self.using(|database| database.write(|transaction| key_runs::thin(transaction, thinned, kept)))
    }
}

fn unusable(disk: &dyn Disk, problem: Box<dyn std::error::Error>) -> StoreError {
    StoreError::Index { path: disk.path(NAME), problem: problem.to_string() }
}
