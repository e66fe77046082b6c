//! The log's files, and the steps that change the set of them. A crash between any two steps leaves a
//! [`Layout`] that the next opening completes.

use std::sync::{Arc, OnceLock};

use foldhash::fast::FixedState;
use parking_lot::RwLock;
use quick_cache::UnitWeighter;
use quick_cache::sync::Cache;

use super::extent::{self, Extent, Layout};
use super::segment::Segment;
use super::thinned::DRAFT_NAME;
use crate::disk::{self, Access, Disk};
use crate::{Damage, EntryIndex, LogPoint, Position, StoreError, StoreId};

/// Descriptors kept for reading, however long the log is.
const OPEN_FILES: usize = 64;

pub struct Segments {
    disk: Arc<dyn Disk>,
    pub store: StoreId,
    /// Ascending, from position 0, with no gap. A file is opened under the lock's reading side and
    /// renamed under its writing side, so a reader never finds one missing.
    extents: RwLock<Vec<Extent>>,
    open: Cache<Extent, Arc<Segment>, UnitWeighter, FixedState>,
    first_damage: Arc<OnceLock<Damage>>,
}

fn holding(extents: &[Extent], position: Position) -> Extent {
    extents[extents.partition_point(|extent| extent.start.position <= position) - 1]
}

impl Segments {
    pub fn open(disk: Arc<dyn Disk>, store: StoreId) -> Result<Arc<Self>, StoreError> {
        let layout = Layout::list(&*disk)?;
        if let Some(gap) = layout.gaps.first() {
            return Err(StoreError::Damaged(Layout::missing(&*disk, gap)));
        }
        Self::settle(&*disk, &layout)?;
        let (hasher, lifecycle) = Default::default();
        let open = Cache::with(OPEN_FILES, OPEN_FILES as u64, UnitWeighter, hasher, lifecycle);
        Ok(Arc::new(Self {
            disk,
            store,
            extents: RwLock::new(layout.extents),
            open,
            first_damage: Arc::default(),
        }))
    }

    /// Finishes what a crash interrupted.
    pub(crate) fn settle(disk: &dyn Disk, layout: &Layout) -> Result<(), StoreError> {
        let settle = || {
            // What the last process saw of the directory must be safe before anything rests on it.
            disk.sync_directory()?;
            disk::remove_if_present(disk, DRAFT_NAME)?;
            layout.leftovers.iter().try_for_each(|extent| disk.remove(&extent.name()))?;
            for extent in &layout.unsealed {
                disk.rename(&extent.name(), &holding(&layout.extents, extent.start.position).name())?;
                disk.sync_directory()?;
            }
            Ok(())
        };
        settle().map_err(StoreError::io("tidy", || disk.path("")))
    }

    pub(crate) fn extents(&self) -> Vec<Extent> {
        self.extents.read().clone()
    }

    pub(crate) fn thinned_until(&self) -> Position {
        extent::thinned_until(&self.extents.read())
    }

    /// From here on, no file is thinned.
    pub fn whole_from(&self) -> LogPoint {
        self.extent_at(self.thinned_until()).start
    }

    /// The first that any read has come upon.
    pub fn damage(&self) -> Option<Damage> {
        self.first_damage.get().cloned()
    }

    pub(crate) fn extent_at(&self, position: Position) -> Extent {
        holding(&self.extents.read(), position)
    }

    /// The start of the file that holds this entry.
    pub(super) fn start_before(&self, index: EntryIndex) -> LogPoint {
        let extents = self.extents.read();
        extents[extents.partition_point(|extent| extent.start.index <= index) - 1].start
    }

    /// The file that covers `position`.
    pub(crate) fn holding(&self, position: Position) -> Result<Arc<Segment>, StoreError> {
        let extents = self.extents.read();
        let extent = holding(&extents, position);
        self.open.get_or_insert_with(&extent, || self.open_file(extent, Access::Existing).map(Arc::new))
    }

    /// As [`Self::holding`], if the file can be read without first waiting for the device.
    pub(super) fn ready(&self, position: Position) -> Option<Arc<Segment>> {
        self.open.get(&self.extent_at(position)).filter(|segment| segment.is_ready())
    }

    pub(crate) fn open_file(&self, extent: Extent, access: Access) -> Result<Segment, StoreError> {
        let opened = Segment::open(&*self.disk, self.store, extent, access);
        if let Err(StoreError::Damaged(damage)) = &opened {
            self.first_damage.get_or_init(|| damage.clone());
        }
        let mut segment = opened?;
        segment.first_damage = self.first_damage.clone();
        Ok(segment)
    }

    fn sync_directory(&self) -> Result<(), StoreError> {
        self.disk.sync_directory().map_err(StoreError::io("sync", || self.disk.path("")))
    }

    /// Gives the file `from` the name of `new`, which takes the place of all that starts within `old`.
    fn install(&self, from: &str, old: Extent, new: &[Extent]) -> Result<Vec<Extent>, StoreError> {
        let mut extents = self.extents.write();
        self.disk.rename(from, &new[0].name()).map_err(StoreError::io("rename", || self.disk.path(from)))?;
        let place = |position| extents.partition_point(|extent| extent.start.position < position);
        let places = place(old.positions().start)..place(old.positions().end);
        let replaced: Vec<_> = extents.splice(places, new.iter().copied()).collect();
        // Closing a deleted file can take long, so it waits until the lock is free.
        let closing: Vec<_> = replaced.iter().map(|extent| self.open.remove(extent)).collect();
        drop((extents, closing));
        self.sync_directory().map(|()| replaced)
    }

    fn remove(&self, extent: Extent) -> Result<(), StoreError> {
        self.disk.remove(&extent.name()).map_err(StoreError::io("remove", || self.disk.path(&extent.name())))
    }

    /// Begins an empty file at `end`, up to which the last one must be durable.
    pub(super) fn roll(&self, end: LogPoint) -> Result<(), StoreError> {
        let (last, next) = (self.extent_at(end.position), Extent::open(end));
        self.open_file(next, Access::Create)?;
        self.sync_directory()?;
        self.install(&last.name(), last, &[Extent { end: Some(end.position), ..last }, next]).map(drop)
    }

    /// Puts a finished draft in the place of the files that it covers.
    pub(crate) fn replace(&self, thinned: Extent) -> Result<(), StoreError> {
        let replaced = self.install(DRAFT_NAME, thinned, &[thinned])?;
        replaced.into_iter().filter(|&old| old != thinned).try_for_each(|old| self.remove(old))
    }

    /// Durably drops everything from `end` on, and makes all before it durable.
    pub(super) fn cut(&self, end: Position) -> Result<(), StoreError> {
        while let Some(&[before, last]) = self.extents().last_chunk()
            && last.start.position > end
        {
            let reopened = Extent::open(before.start);
            self.install(&before.name(), reopened, &[reopened])?;
            self.remove(last).and_then(|()| self.sync_directory())?;
        }
        let segment = self.holding(end)?;
        (segment.file.set_size(segment.offset(end)))
            .and_then(|()| segment.file.sync())
            .map_err(segment.failed("truncate"))
    }
}
