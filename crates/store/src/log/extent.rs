//! Which file holds which part of the log. The names say it all.

use std::cmp::Reverse;
use std::ops::Range;

use crate::disk::Disk;
use crate::{Damage, EntryIndex, LogPoint, Position, StoreError};

/// The part of the log that one file covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Extent {
    pub start: LogPoint,
    /// The last file is still being written, and has none.
    pub end: Option<Position>,
    pub is_thinned: bool,
}

impl Extent {
    pub fn open(start: LogPoint) -> Self {
        Self { start, end: None, is_thinned: false }
    }

    pub fn positions(&self) -> Range<Position> {
        self.start.position..self.end.unwrap_or(Position(u64::MAX))
    }

    /// `<start position>-<start index>[-<end position>].<log or kept>`
    pub fn name(&self) -> String {
        let end = self.end.map(|end| format!("-{end}")).unwrap_or_default();
        let kind = if self.is_thinned { "kept" } else { "log" };
        format!("{:020}-{}{end}.{kind}", self.start.position.0, self.start.index)
    }

    pub fn parse(name: &str) -> Option<Self> {
        let (numbers, kind) = name.split_once('.')?;
        let mut numbers = numbers.split('-').map(|number| number.parse().ok());
        let start = LogPoint { position: Position(numbers.next()??), index: EntryIndex(numbers.next()??) };
        let end = numbers.next().flatten().map(Position).filter(|&end| end > start.position);
        let extent = Self { start, end, is_thinned: kind == "kept" && end.is_some() };
        (extent.name() == name).then_some(extent)
    }
}

/// The log's files as they lie in a directory.
pub(crate) struct Layout {
    /// Ascending.
    pub extents: Vec<Extent>,
    /// A thinned file has replaced these, and a crash came before their removal.
    pub leftovers: Vec<Extent>,
    /// It has a successor, and a crash came before its name got an end. `extents` has the end.
    pub unsealed: Vec<Extent>,
    /// What no file covers. The log's end, if it is missing, runs to `u64::MAX`.
    pub gaps: Vec<Range<Position>>,
}

impl Layout {
    pub fn list(disk: &dyn Disk) -> Result<Self, StoreError> {
        let names = disk.list().map_err(StoreError::io("list", || disk.path("")))?;
        let mut found: Vec<_> = names.iter().filter_map(|name| Extent::parse(name)).collect();
        found.sort_by_key(|extent| (extent.start.position, Reverse((extent.is_thinned, extent.end))));

        let mut layout = Self { extents: vec![], leftovers: vec![], unsealed: vec![], gaps: vec![] };
        let mut covered = Position(0);
        for extent in found {
            let start = extent.start.position;
            match layout.extents.last_mut() {
                Some(last @ Extent { end: None, .. }) => {
                    layout.unsealed.push(*last);
                    last.end = Some(start);
                }
                _ if start < covered => {
                    layout.leftovers.push(extent);
                    continue;
                }
                _ if start > covered => layout.gaps.push(covered..start),
                _ => {}
            }
            covered = extent.positions().end;
            layout.extents.push(extent);
        }
        layout.gaps.extend(Some(covered..Position(u64::MAX)).filter(|gap| !gap.is_empty()));
        Ok(layout)
    }

    pub fn thinned_until(&self) -> Position {
        thinned_until(&self.extents)
    }

    pub fn missing(disk: &dyn Disk, gap: &Range<Position>) -> Damage {
        let path = disk.path(&format!("{:020}-*", gap.start.0));
        Damage { path, position: Some(gap.start), problem: "the file is missing" }
    }
}

/// Before this, the log may lack facts.
pub(super) fn thinned_until(extents: &[Extent]) -> Position {
    extents.iter().rfind(|extent| extent.is_thinned).map_or(Position(0), |extent| extent.positions().end)
}
