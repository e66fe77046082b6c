//! The key index on disk: a run for each stretch of the log, divided into buckets by hash.
//!
//! A lookup reads one bucket of each run in its time range. Small runs are merged as they are
//! written, so a quiet broker does not collect one for every checkpoint.

use std::ops::{Range, RangeInclusive};

use redb::{ReadTransaction, ReadableTable, Table, TableDefinition, WriteTransaction};
use serde::{Deserialize, Serialize};
use zerocopy::IntoBytes;

use super::database::{Outcome, decode};
use crate::keys::{KeyEntry, KeyHash, RecentKeys, positions_of};
use crate::{Millis, Position};

/// By the run's first position.
const RUNS: TableDefinition<u64, &[u8]> = TableDefinition::new("key runs");
const BUCKETS: TableDefinition<(u64, u32), &[u8]> = TableDefinition::new("key buckets");

/// On average. Nearly every bucket then fits a 16 KiB page of the database.
const BUCKET_ENTRIES: u64 = 1200;
/// A run of this many entries is merged with no other.
const FULL_RUN: u64 = 1 << 18;

#[derive(Clone, Serialize, Deserialize)]
struct Run {
    entries: u64,
    positions: RangeInclusive<Position>,
    times: RangeInclusive<Millis>,
}

impl Run {
    fn decode((_, value): (redb::AccessGuard<u64>, redb::AccessGuard<&[u8]>)) -> Outcome<Self> {
        Ok(postcard::from_bytes(value.value())?)
    }

    fn key(&self) -> u64 {
        self.positions.start().0
    }

    fn buckets(&self) -> u32 {
        self.entries.div_ceil(BUCKET_ENTRIES) as u32
    }

    fn bucket_of(&self, hash: u32) -> u32 {
        ((u64::from(hash) * u64::from(self.buckets())) >> 32) as u32
    }
}

struct Tables<'a> {
    runs: Table<'a, u64, &'static [u8]>,
    buckets: Table<'a, (u64, u32), &'static [u8]>,
}

impl<'a> Tables<'a> {
    fn open(transaction: &'a WriteTransaction) -> Outcome<Self> {
        Ok(Self { runs: transaction.open_table(RUNS)?, buckets: transaction.open_table(BUCKETS)? })
    }

    /// Removes the run, and adds those of its entries that `keeps` wants to `keys`.
    fn take(&mut self, run: &Run, keys: &mut RecentKeys, keeps: impl Fn(Position) -> bool) -> Outcome<()> {
        self.runs.remove(run.key())?;
        for bucket in 0..run.buckets() {
            let value = self.buckets.remove((run.key(), bucket))?.ok_or("a bucket is missing")?;
            let entries = decode::<KeyEntry>(value.value())?.iter();
            keys.entries.extend(entries.filter(|entry| keeps(entry.position())));
        }
        keys.cover(*run.times.start());
        keys.cover(*run.times.end());
        Ok(())
    }

    fn put(&mut self, parts: &[&RecentKeys]) -> Outcome<()> {
        let entries = || parts.iter().flat_map(|keys| &keys.entries);
        let times = || parts.iter().flat_map(|keys| keys.times).flat_map(<[Millis; 2]>::from);
        let (Some(positions), Some(times)) = (span_of(entries().map(KeyEntry::position)), span_of(times()))
        else {
            return Ok(());
        };
        let run = Run { entries: entries().count() as u64, positions, times };
        let mut divided = vec![Vec::new(); run.buckets() as usize];
        entries().for_each(|entry| divided[run.bucket_of(entry.hash.get()) as usize].push(*entry));
        for (bucket, entries) in (0..).zip(divided) {
            self.buckets.insert((run.key(), bucket), entries.as_bytes())?;
        }
        self.runs.insert(run.key(), &*postcard::to_stdvec(&run)?)?;
        Ok(())
    }
}

fn span_of<T: Ord + Copy>(values: impl Iterator<Item = T>) -> Option<RangeInclusive<T>> {
    let (least, most) = values.map(|it| (it, it)).reduce(|(a, b), (it, _)| (a.min(it), b.max(it)))?;
    Some(least..=most)
}

pub(super) fn save(transaction: &WriteTransaction, keys: &RecentKeys) -> Outcome<()> {
    let (mut tables, mut older) = (Tables::open(transaction)?, RecentKeys::default());
    loop {
        let last = tables.runs.last()?.map(Run::decode).transpose()?;
        let length = (keys.count() + older.count()) as u64;
        match last.filter(|last| last.entries < FULL_RUN && last.entries <= 2 * length) {
            Some(last) => tables.take(&last, &mut older, |_| true)?,
            None => return tables.put(&[&older, keys]),
        }
    }
}

/// Drops the keys of the records among `thinned` that are not among `kept`, which ascend.
pub(super) fn thin(
    transaction: &WriteTransaction,
    thinned: Range<Position>,
    kept: &[Position],
) -> Outcome<()> {
    let (mut tables, mut runs) = (Tables::open(transaction)?, Vec::new());
    for run in tables.runs.range(..thinned.end.0)?.rev() {
        match Run::decode(run?)? {
            run if *run.positions.end() < thinned.start => break,
            run => runs.push(run),
        }
    }
    // When whole files go, a run across their edge is likely to go with the next, and is not worth rewriting.
    let is_within =
        |run: &Run| thinned.contains(run.positions.start()) && thinned.contains(run.positions.end());
    runs.retain(|run| !kept.is_empty() || is_within(run));
    let mut merged = RecentKeys::default();
    while let Some(run) = runs.pop() {
        tables.take(&run, &mut merged, |at| !thinned.contains(&at) || kept.binary_search(&at).is_ok())?;
        if runs.is_empty() || merged.count() as u64 >= FULL_RUN {
            tables.put(&[&std::mem::take(&mut merged)])?;
        }
    }
    Ok(())
}

pub(super) fn find(
    transaction: &ReadTransaction,
    hash: KeyHash,
    times: &RangeInclusive<Millis>,
) -> Outcome<Vec<Position>> {
    let (runs, buckets) = (transaction.open_table(RUNS)?, transaction.open_table(BUCKETS)?);
    let mut found = Vec::new();
    for run in runs.iter()? {
        let run = Run::decode(run?)?;
        if run.times.start() <= times.end() && times.start() <= run.times.end() {
            let bucket = run.bucket_of(hash.0);
            let value = buckets.get((run.key(), bucket))?.ok_or("a bucket is missing")?;
            found.extend(positions_of(decode(value.value())?, hash));
        }
    }
    Ok(found)
}
