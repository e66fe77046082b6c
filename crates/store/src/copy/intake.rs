//! The receiver's side.

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::checkpoint::BASE_NAME;
use crate::disk::{self, Access, Disk};
use crate::log::{Extent, Layout, Thinner, split_item};
use crate::{Base, Checkpoints, EntryIndex, LogPoint, Position, StoreError, StoreId};

const DRAFT_NAME: &str = "piece.new";
/// After the position at which the pieces begin. Once this file exists, the copy replaces the store.
const BASE_SUFFIX: &str = ".base";

/// A stretch of the log that has been received.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub start: LogPoint,
    pub end: LogPoint,
    /// It is complete only with a base from here on.
    pub as_of: Position,
}

impl Progress {
    fn name(&self) -> String {
        let Self { start, end, as_of } = self;
        format!("{:020}-{}-{}-{}-{as_of}.piece", start.position.0, start.index, end.position, end.index)
    }

    fn parse(name: &str) -> Option<Self> {
        let mut numbers = name.strip_suffix(".piece")?.split('-').map(|number| number.parse().ok());
        let mut point =
            || Some(LogPoint { position: Position(numbers.next()??), index: EntryIndex(numbers.next()??) });
        Some(Self { start: point()?, end: point()?, as_of: Position(numbers.next()??) })
    }

    fn extent(&self) -> Extent {
        Extent { start: self.start, end: Some(self.end.position), is_thinned: true }
    }

    /// Ascending.
    fn list(disk: &dyn Disk) -> io::Result<Vec<Self>> {
        let mut pieces: Vec<_> = disk.list()?.iter().filter_map(|name| Self::parse(name)).collect();
        pieces.sort_by_key(|piece| piece.start.position);
        Ok(pieces)
    }

    /// Whether this and the base make a whole store.
    pub fn fits(&self, base: &Base) -> bool {
        self.end == base.point && self.as_of <= base.point.position
    }
}

pub struct Intake {
    disk: Arc<dyn Disk>,
    store: StoreId,
    /// All the finished pieces together.
    progress: Option<Progress>,
    /// With the position that its last record ends at.
    draft: Option<(Thinner, Position)>,
}

impl Intake {
    /// Takes up the pieces that an earlier process left.
    pub fn open(disk: Arc<dyn Disk>, store: StoreId) -> Result<Self, StoreError> {
        let pieces = Progress::list(&*disk).map_err(StoreError::io("list", || disk.path("")))?;
        let mut intake = Self { disk, store, progress: None, draft: None };
        if pieces.array_windows().all(|[piece, next]| piece.end == next.start) {
            pieces.into_iter().for_each(|piece| intake.count(piece));
        } else {
            intake.discard()?;
        }
        Ok(intake)
    }

    fn count(&mut self, piece: Progress) {
        let whole = self.progress.get_or_insert(piece);
        (whole.end, whole.as_of) = (piece.end, whole.as_of.max(piece.as_of));
    }

    pub fn progress(&self) -> Option<Progress> {
        self.progress
    }

    pub fn discard(&mut self) -> Result<(), StoreError> {
        (self.progress, self.draft) = (None, None);
        let disk = &*self.disk;
        let discard = || {
            Progress::list(disk)?.iter().try_for_each(|piece| disk.remove(&piece.name()))?;
            disk::remove_if_present(disk, DRAFT_NAME).and_then(|()| disk.sync_directory())
        };
        discard().map_err(StoreError::io("tidy", || disk.path("")))
    }

    /// Drops the unfinished piece, and says where the next begins. The first begins at `checkpoint`.
    pub fn resume(&mut self, checkpoint: LogPoint) -> Progress {
        self.draft = None;
        *self.progress.get_or_insert(Progress { start: checkpoint, end: checkpoint, as_of: Position(0) })
    }

    /// Adds an excerpt's items, and with `end`, finishes the piece. Gives `false` if they are unsound.
    pub fn add(
        &mut self,
        mut items: &[u8],
        end: Option<LogPoint>,
        as_of: Position,
    ) -> Result<bool, StoreError> {
        let Some(Progress { end: start, .. }) = self.progress else { return Ok(false) };
        let (mut thinner, mut reached) = match self.draft.take() {
            Some(draft) => draft,
            None => (Thinner::new(&*self.disk, DRAFT_NAME)?, start.position),
        };
        while !items.is_empty() {
            let Some((position, record)) = split_item(&mut items, self.store).filter(|it| it.0 >= reached)
            else {
                return Ok(false);
            };
            thinner.keep(position, record)?;
            reached = position + record.len() as u64;
        }
        match end {
            None => self.draft = Some((thinner, reached)),
            Some(end) if end.position < reached.max(start.position + 1) => return Ok(false),
            Some(end) => {
                let (piece, disk) = (Progress { start, end, as_of }, &*self.disk);
                thinner.finish(self.store, piece.extent())?;
                let named = disk.rename(DRAFT_NAME, &piece.name()).and_then(|()| disk.sync_directory());
                named.map_err(StoreError::io("rename", || disk.path(DRAFT_NAME)))?;
                self.count(piece);
            }
        }
        Ok(true)
    }

    /// Makes the copy the store. Nothing may be writing to that, and it must be opened again afterwards.
    pub fn install(&mut self, base: &Base) -> Result<(), StoreError> {
        let whole = self.progress.take().filter(|whole| whole.fits(base)).expect("the copy is complete");
        let (disk, name) = (&*self.disk, format!("{}{BASE_SUFFIX}", whole.start.position));
        assert!(Layout::list(disk)?.thinned_until() <= whole.start.position, "only whole files can be cut");
        disk::replace(disk, &name, &base.encode(self.store))
            .map_err(StoreError::io("write", || disk.path(&name)))?;
        Self::finish_installing(disk, self.store)
    }

    /// Does nothing unless an installation has begun. Every step can be repeated after a crash.
    pub fn finish_installing(disk: &dyn Disk, store: StoreId) -> Result<(), StoreError> {
        let failed = || StoreError::io("install a copy in", || disk.path(""));
        let names = disk.list().map_err(failed())?;
        let begun = names.iter().find_map(|name| Some((name, name.strip_suffix(BASE_SUFFIX)?.parse().ok()?)));
        let Some((name, from)) = begun else { return Ok(()) };
        let base = Base::decode(&disk::read(disk, name).map_err(failed())?, store).map_err(|_| {
            let problem = "the file fails its checksum";
            StoreError::Damaged(crate::Damage { path: disk.path(name), position: None, problem })
        })?;

        disk.sync_directory().map_err(failed())?;
        Checkpoints::discard(disk)?;
        let install = || {
            let extents = names.iter().filter_map(|name| Extent::parse(name));
            extents.filter(|it| !it.is_thinned).try_for_each(|extent| cut(disk, extent, Position(from)))?;
            for piece in Progress::list(disk)? {
                disk.rename(&piece.name(), &piece.extent().name())?;
            }
            disk.open(&Extent::open(base.point).name(), Access::Create)?;
            disk.sync_directory()?;
            disk.rename(name, BASE_NAME).and_then(|()| disk.sync_directory())
        };
        install().map_err(failed())
    }
}

/// Leaves a file nothing from `end` on.
fn cut(disk: &dyn Disk, extent: Extent, end: Position) -> io::Result<()> {
    if extent.start.position >= end {
        return disk.remove(&extent.name());
    }
    if extent.positions().end > end {
        let file = disk.open(&extent.name(), Access::Existing)?;
        file.set_size(end - extent.start.position).and_then(|()| file.sync())?;
        disk.rename(&extent.name(), &Extent { end: Some(end), ..extent }.name())?;
    }
    Ok(())
}
