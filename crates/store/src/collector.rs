//! Giving back the space of records that nothing needs any more.
//!
//! A file with nothing left in it is deleted unread. One with a little left is thinned: what is needed
//! is copied to a new file, which also takes in small neighbours, so that files stay few.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::checkpoint::{Base, Sieve};
use crate::disk::{Access, Disk};
use crate::log::{DRAFT_NAME, Extent, Found, Thinner};
use crate::{Checkpoints, Damage, EntryIndex, Millis, Position, Segments, StoreError};

/// A file whose messages are still expiring will soon be empty, and copying it now would be wasted.
const STEADY_MS: u64 = 5000;
/// Less than any message, and more than an empty thinned file.
const LEAST_GAIN_BYTES: u64 = 100;
/// Rolling writes a few blank entries, which must not be reason enough for the next roll.
const LEAST_ROLL_BYTES: u64 = 1024;

#[derive(Debug, Clone, Copy)]
pub struct Circumstances {
    pub now: Millis,
    /// Space is wanted now, even at the cost of more copying.
    pub is_short: bool,
    /// The most that a copy could write.
    pub room: u64,
    /// Entries from here on must stay whole, since another replica may be sent them.
    pub whole_from: EntryIndex,
}

pub struct Collector {
    disk: Arc<dyn Disk>,
    segments: Arc<Segments>,
    segment_bytes: u64,
    files: BTreeMap<Position, File>,
    /// What the base's file holds, while that is the latest checkpoint's.
    filed: Option<Base>,
    wanted_until: EntryIndex,
}

#[derive(Debug, Clone, Copy)]
struct File {
    extent: Extent,
    /// Of the entry after its last.
    end_index: EntryIndex,
    size: u64,
    needed: u64,
    needed_since: Millis,
    /// What was needed of it when it was written by thinning. That is an estimate, and may never fall.
    needed_when_thinned: Option<u64>,
    is_spared: bool,
    is_damaged: bool,
}

impl File {
    /// Gaining a quarter bounds what is copied, over all thinnings, to three times what was written.
    fn is_worth_thinning(&self, Circumstances { now, is_short, room, .. }: Circumstances) -> bool {
        let before = self.needed_when_thinned.unwrap_or(self.size).min(self.size);
        let gain = before.saturating_sub(self.needed);
        if self.is_spared && !is_short || self.extent.is_thinned && gain < LEAST_GAIN_BYTES {
            return false;
        }
        let is_steady = now.0.abs_diff(self.needed_since.0) >= STEADY_MS;
        let pays = if is_short { gain >= before / 8 } else { gain >= before / 4 && is_steady };
        self.needed == 0 || pays && self.needed <= room && !self.is_damaged
    }
}

impl Collector {
    /// `disk` takes the copies.
    pub fn new(disk: Arc<dyn Disk>, segments: Arc<Segments>, segment_bytes: u64) -> Self {
        Self {
            disk,
            segments,
            segment_bytes,
            files: BTreeMap::new(),
            filed: None,
            wanted_until: EntryIndex(0),
        }
    }

    /// The end of the last file that was worth thinning, whether or not that was allowed.
    pub fn wanted_until(&self) -> EntryIndex {
        self.wanted_until
    }

    /// Whether the last file holds enough that nothing needs to be worth sealing early.
    pub fn wants_roll(&self, checkpoints: &Checkpoints, circumstances: Circumstances) -> bool {
        let (point, ledger) = &*checkpoints.ledger();
        let last = self.segments.extent_at(Position(u64::MAX)).positions();
        let (size, needed) = (point.position - last.start, ledger.needed(last.clone()));
        let is_spared = ledger.is_spared(last.start, circumstances.now) && !circumstances.is_short;
        !is_spared
            && size.saturating_sub(needed) >= (size / 2).max(self.segment_bytes / 256).max(LEAST_ROLL_BYTES)
    }

    /// Deletes or thins the one stretch that costs least, and says whether there was any.
    pub fn collect(
        &mut self,
        checkpoints: &Checkpoints,
        circumstances: Circumstances,
    ) -> Result<bool, StoreError> {
        self.survey(checkpoints, circumstances.now)?;
        let last_worthwhile = self.files.values().rfind(|file| file.is_worth_thinning(circumstances));
        self.wanted_until = last_worthwhile.map(|file| file.end_index).unwrap_or_default();
        let Some(stretch) = self.choose(circumstances) else {
            self.filed = None;
            return Ok(false);
        };
        match self.thin(checkpoints, &stretch) {
            Err(StoreError::Damaged(damage @ Damage { position: Some(position), .. })) => {
                tracing::error!("retention leaves a damaged file as it is: {}", StoreError::Damaged(damage));
                self.files.range_mut(..=position).next_back().expect("it is in the stretch").1.is_damaged =
                    true;
                Thinner::discard(&*self.disk).map(|()| true)
            }
            Err(error) if error.is_disk_full() => Thinner::discard(&*self.disk).map(|()| false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Brings `files` up to date: it has those that are sealed and wholly before the latest checkpoint.
    fn survey(&mut self, checkpoints: &Checkpoints, now: Millis) -> Result<(), StoreError> {
        let (point, ledger) = &*checkpoints.ledger();
        self.filed.take_if(|base| base.point != *point);
        let known = std::mem::take(&mut self.files);
        for extent in self.segments.extents().into_iter().filter(|it| it.positions().end <= point.position) {
            let (start, needed) = (extent.start.position, ledger.needed(extent.positions()));
            let mut file = match known.get(&start).filter(|file| file.extent == extent) {
                Some(file) => *file,
                None => self.measure(extent, now)?,
            };
            if file.needed != needed {
                (file.needed, file.needed_since) = (needed, now);
            }
            file.is_spared = !extent.is_thinned && ledger.is_spared(start, now);
            self.files.insert(start, file);
        }
        Ok(())
    }

    fn measure(&self, extent: Extent, now: Millis) -> Result<File, StoreError> {
        let positions = extent.positions();
        let size = match extent.is_thinned {
            true => self.segments.open_file(extent, Access::Existing)?.size()?,
            false => positions.end - positions.start,
        };
        let (needed_when_thinned, is_spared, is_damaged) = Default::default();
        let end_index = self.segments.extent_at(positions.end).start.index;
        Ok(File {
            extent,
            end_index,
            size,
            needed: size,
            needed_since: now,
            needed_when_thinned,
            is_spared,
            is_damaged,
        })
    }

    /// Neighbouring files, ascending.
    fn choose(&self, circumstances: Circumstances) -> Option<Vec<File>> {
        let is_allowed = |file: &&File| file.end_index <= circumstances.whole_from;
        let worthwhile =
            self.files.values().take_while(is_allowed).filter(|file| file.is_worth_thinning(circumstances));
        let chosen = *worthwhile.min_by_key(|file| file.needed)?;
        let (start, mut total) = (chosen.extent.start.position, chosen.needed);
        // A neighbour joins only if it is not much bigger, or each small addition would copy it again.
        let mut joins = |file: &&File| {
            let is_small = file.needed <= (2 * total).max(self.segment_bytes / 1024);
            let fits = total + file.needed <= self.segment_bytes.min(circumstances.room) && !file.is_damaged;
            let joins = (file.extent.is_thinned || file.is_worth_thinning(circumstances))
                && (file.needed == 0 || is_small && fits);
            total += if joins { file.needed } else { 0 };
            joins
        };
        let mut stretch: Vec<_> =
            self.files.range(..start).rev().map(|(_, it)| it).take_while(&mut joins).collect();
        stretch.reverse();
        stretch.push(&chosen);
        stretch.extend(
            self.files.range(start + 1..).map(|(_, it)| it).take_while(is_allowed).take_while(&mut joins),
        );
        Some(stretch.into_iter().copied().collect())
    }

    fn thin(&mut self, checkpoints: &Checkpoints, stretch: &[File]) -> Result<(), StoreError> {
        // From here on the log alone no longer gives the broker's state.
        let base = match &self.filed {
            Some(base) => base,
            None => self.filed.insert(checkpoints.file_base()?),
        };
        let (mut thinner, mut kept) = (Thinner::new(&*self.disk, DRAFT_NAME)?, Vec::new());
        let ledger = checkpoints.ledger();
        let sieve = Sieve { ledger: &ledger.1, base };
        for File { extent, .. } in stretch.iter().filter(|file| file.needed > 0) {
            let start = extent.start.position;
            self.segments.open_file(*extent, Access::Existing)?.scan(start, start, |found| match found {
                Found::Record(record, bytes) if sieve.keeps(&record) => {
                    kept.push(record.span.position);
                    thinner.keep(record.span.position, bytes)
                }
                Found::Damage(damage, _) => Err(StoreError::Damaged(damage)),
                _ => Ok(()),
            })?;
        }
        drop(ledger);

        let (first, last) = (stretch[0], stretch[stretch.len() - 1]);
        let extent = Extent { start: first.extent.start, end: last.extent.end, is_thinned: true };
        thinner.finish(self.segments.store, extent)?;
        self.segments.replace(extent)?;
        let needed_when_thinned = Some(stretch.iter().map(|file| file.needed).sum());
        let file = File { needed_when_thinned, ..self.measure(extent, first.needed_since)? };
        self.files.insert(extent.start.position, file);
        checkpoints.forget(extent.positions(), &kept)
    }
}
