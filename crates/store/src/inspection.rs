//! Checking a store that nothing has open, and setting its damage aside.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use crate::disk::{self, Access, Disk};
use crate::index::QueueSummary;
use crate::log::{DRAFT_NAME, Extent, Found, Layout, Segment, Thinner};
use crate::{
    Base, Checkpoint, Checkpoints, Content, Damage, EntryIndex, Hold, LogPoint, Placement, Position,
    QueueKey, QueueOffset, Segments, StoreError, StoreId,
};

/// More than a lost end of the log can have held, so that no position or index is ever used twice.
const SKIPPED_AFTER_LOST_END: u64 = 1 << 32;

pub struct Inspection {
    disk: Arc<dyn Disk>,
    store: StoreId,
    layout: Layout,
    damaged_files: Vec<Extent>,
    /// The latest that is sound.
    base: Option<Base>,
    base_is_indexed: bool,
    end: LogPoint,
    pub damage: Vec<Damage>,
    /// Why the indexes cannot be used, if they cannot.
    pub index_problem: Option<StoreError>,
    /// The positions at which something may have been, and nothing can be read.
    pub unreadable: Vec<Range<Position>>,
    pub files: usize,
    pub records: u64,
}

/// A store whose log is whole again, and whose indexes must now be rebuilt.
pub struct Mended {
    pub segments: Arc<Segments>,
    pub checkpoints: Checkpoints,
    pub checkpoint: Checkpoint,
    /// Copies of the files that were damaged.
    pub set_aside: Vec<PathBuf>,
}

/// Notes damage and goes on.
fn noting<T>(damage: &mut Vec<Damage>, outcome: Result<T, StoreError>) -> Result<Option<T>, StoreError> {
    match outcome {
        Err(StoreError::Damaged(found)) => {
            damage.push(found);
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

impl Inspection {
    /// Reads everything. `progress` is told of each file, with their number.
    pub fn run(disk: Arc<dyn Disk>, mut progress: impl FnMut(usize, usize)) -> Result<Self, StoreError> {
        let (mut damage, layout) = (Vec::new(), Layout::list(&*disk)?);
        let store = match noting(&mut damage, StoreId::read(&*disk))? {
            Some(store) => store,
            None => author(&*disk, &layout)?,
        };
        let no_store = || StoreError::Format { path: disk.path(""), problem: "holds no Apogee store".into() };
        let store = store.ok_or_else(no_store)?;

        noting(&mut damage, Base::read(&*disk, store, layout.thinned_until()))?;
        // Even one that is too old knows more than none.
        let filed = Base::read(&*disk, store, Position(0)).ok().filter(|base| !base.is_blank());
        let (indexed, index_problem) = match Checkpoints::examine(&*disk, store) {
            Ok(base) => (base, None),
            Err(problem @ StoreError::Index { .. }) => (None, Some(problem)),
            Err(error) => return Err(error),
        };
        let indexed =
            indexed.filter(|it| filed.as_ref().is_none_or(|filed| filed.point.position <= it.point.position));
        damage.extend(layout.gaps.iter().map(|gap| Layout::missing(&*disk, gap)));

        let (base_is_indexed, base) = (indexed.is_some(), indexed.or(filed));
        let mut inspection = Self {
            end: base.as_ref().map(|base| base.point).unwrap_or_default(),
            unreadable: layout.gaps.clone(),
            files: layout.extents.len(),
            damaged_files: Vec::new(),
            records: 0,
            disk,
            store,
            layout,
            base,
            base_is_indexed,
            damage,
            index_problem,
        };
        for (number, extent) in inspection.layout.extents.clone().into_iter().enumerate() {
            inspection.read_file(extent)?;
            progress(number + 1, inspection.files);
        }
        // An empty one must not hide another that starts at the same place.
        inspection.unreadable.sort_by_key(|positions| (positions.start, positions.end));
        Ok(inspection)
    }

    /// The latest state that is sound, and the point that it is as of.
    pub fn base(&self) -> Option<&Base> {
        self.base.as_ref()
    }

    /// Whether the log lacks facts that no base makes up for.
    pub fn state_is_lost(&self) -> bool {
        self.base.as_ref().map_or(Position(0), |base| base.point.position) < self.layout.thinned_until()
    }

    /// Whether every timer that was pending at the base can be named. Some are only in the indexes.
    pub fn knows_all_timers(&self) -> bool {
        self.base_is_indexed
    }

    pub fn is_unreadable(&self, position: Position) -> bool {
        let following = self.unreadable.partition_point(|positions| positions.start <= position);
        following.checked_sub(1).is_some_and(|place| self.unreadable[place].contains(&position))
    }

    /// The timers on the checkpoint's shelves whose messages cannot be read.
    pub fn unreadable_shelved(&self) -> Result<Vec<Hold>, StoreError> {
        if !self.base_is_indexed {
            return Ok(Vec::new());
        }
        Checkpoints::shelved(&*self.disk, |hold| self.is_unreadable(hold.position))
    }

    fn scan(
        &self,
        extent: Extent,
        take: impl FnMut(Found) -> Result<(), StoreError>,
    ) -> Result<Position, StoreError> {
        let on_disk = self.layout.unsealed.iter().find(|it| it.start == extent.start).unwrap_or(&extent);
        let mut segment = Segment::open(&*self.disk, self.store, *on_disk, Access::Existing)?;
        segment.extent = extent;
        segment.scan(
            extent.start.position,
            self.base.as_ref().map_or(Position(0), |it| it.point.position),
            take,
        )
    }

    fn read_file(&mut self, extent: Extent) -> Result<(), StoreError> {
        let (mut damage, mut records, mut index) = (Vec::new(), 0, extent.start.index);
        let position = self.scan(extent, |found| {
            match found {
                Found::EntryStart(..) => {}
                Found::Record(..) => records += 1,
                Found::EntryEnd { end, .. } => index = end.index,
                Found::Damage(found, positions) => damage.push((found, positions)),
            }
            Ok(())
        })?;
        self.records += records;
        self.end = LogPoint { position: self.end.position.max(position), index: self.end.index.max(index) };
        self.damaged_files.extend((!damage.is_empty()).then_some(extent));
        for (damage, positions) in damage {
            self.damage.push(damage);
            self.unreadable.push(positions);
        }
        Ok(())
    }

    /// Replaces each damaged or missing file with a thinned one that has all its sound records, and
    /// discards the indexes. Until they are rebuilt and a new base is filed, the store will not open.
    pub fn mend(&mut self) -> Result<Mended, StoreError> {
        let disk = self.disk.clone();
        self.store.write(&*disk)?;
        Segments::settle(&*disk, &self.layout)?;
        self.layout.unsealed.clear();
        let base = match self.base.clone() {
            Some(base) => base,
            None => self.base_from_messages()?,
        };
        base.write(&*disk, self.store)?;
        Checkpoints::discard(&*disk)?;

        let next = LogPoint {
            position: self.end.position + SKIPPED_AFTER_LOST_END,
            index: self.end.index + SKIPPED_AFTER_LOST_END,
        };
        let last = self.layout.extents.last().filter(|last| last.end.is_none());
        if last.is_none_or(|last| self.damaged_files.contains(last)) {
            Segment::open(&*disk, self.store, Extent::open(next), Access::Create)?;
        }
        let thinned =
            |start, end: Position| Extent { start, end: Some(end.min(next.position)), is_thinned: true };
        for gap in &self.layout.gaps {
            let before = self.layout.extents.iter().rfind(|extent| extent.start.position < gap.start);
            let index = before.map_or(EntryIndex(0), |extent| extent.start.index);
            let extent = thinned(LogPoint { position: gap.start, index }, gap.end);
            Thinner::new(&*disk, DRAFT_NAME)?
                .finish(self.store, extent)
                .and_then(|()| Thinner::publish(&*disk, extent))?;
        }
        let mut set_aside = Vec::new();
        for &damaged in &self.damaged_files {
            set_aside.push(self.copy_aside(damaged)?);
            let (mut thinner, extent) =
                (Thinner::new(&*disk, DRAFT_NAME)?, thinned(damaged.start, damaged.positions().end));
            self.scan(damaged, |found| match found {
                Found::Record(record, bytes) => thinner.keep(record.span.position, bytes),
                _ => Ok(()),
            })?;
            thinner.finish(self.store, extent).and_then(|()| Thinner::publish(&*disk, extent))?;
        }

        let segments = Segments::open(disk.clone(), self.store)?;
        let (checkpoints, checkpoint) = Checkpoints::start_over(disk, segments.clone(), base)?;
        Ok(Mended { segments, checkpoints, checkpoint, set_aside })
    }

    fn copy_aside(&self, extent: Extent) -> Result<PathBuf, StoreError> {
        let (disk, name) = (&*self.disk, format!("{}.damaged", extent.name()));
        let copied = disk::read(disk, &extent.name()).and_then(|bytes| disk::replace(disk, &name, &bytes));
        copied.map(|()| disk.path(&name)).map_err(StoreError::io("write", || disk.path(&name)))
    }

    /// With no state at all, a queue is taken to begin after the last gap that no damage explains, since
    /// retention made that one.
    fn base_from_messages(&self) -> Result<Base, StoreError> {
        let mut queues = BTreeMap::<QueueKey, (Range<QueueOffset>, Position)>::new();
        for &extent in self.layout.extents.iter().filter(|_| self.layout.thinned_until() > Position(0)) {
            self.scan(extent, |found| {
                if let Found::Record(record, _) = found
                    && let Content::Message(envelope, message) = record.content
                    && !matches!(envelope.placement, Placement::Held { .. })
                {
                    let (offset, position) = (QueueOffset(message.queue_offset), record.span.position);
                    let queue = QueueKey { topic: envelope.topic, queue: message.queue };
                    let (offsets, last) = queues.entry(queue).or_insert((offset..offset, position));
                    let is_explained =
                        || self.unreadable.iter().any(|lost| *last < lost.end && lost.start < position);
                    let start = if offset == offsets.end || is_explained() { offsets.start } else { offset };
                    (*offsets, *last) = (start..offset + 1, position);
                }
                Ok(())
            })?;
        }
        let empty = |start| QueueSummary { start, ..QueueSummary::default() }.emptied();
        let queues = queues.into_iter().map(|(queue, (offsets, _))| (queue, empty(offsets.start))).collect();
        Ok(Base { queues, ..Base::default() })
    }
}

/// The store that wrote the log, for when the file that names it is damaged.
fn author(disk: &dyn Disk, layout: &Layout) -> Result<Option<StoreId>, StoreError> {
    let sealed =
        layout.extents.iter().filter(|it| layout.unsealed.iter().all(|other| other.start != it.start));
    let mut authors = sealed
        .chain(&layout.unsealed)
        .map(|&it| Segment::open(disk, StoreId(0), it, Access::Existing)?.author());
    authors.find_map(Result::transpose).transpose()
}
