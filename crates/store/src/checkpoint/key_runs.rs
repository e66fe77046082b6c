//! The key index on disk: a run for each stretch of the log, divided into buckets by hash.
//!
//! A lookup reads one bucket of each run in its time range. Small runs are merged as they are
//! written, so a quiet broker does not collect one for every checkpoint.

use std::ops::RangeInclusive;

use redb::{ReadTransaction, ReadableTable, TableDefinition, WriteTransaction};
use zerocopy::IntoBytes;

use super::{Outcome, checksummed, decode};
use crate::keys::{KeyEntry, KeyHash, RecentKeys, positions_of};
use crate::{Millis, Position};

/// By the run's number: its entries, and its first and last store times.
const RUNS: TableDefinition<u64, (u64, u64, u64)> = TableDefinition::new("key runs");
const BUCKETS: TableDefinition<(u64, u32), &[u8]> = TableDefinition::new("key buckets");

/// On average. Nearly every bucket then fits a 16 KiB page of the database.
const BUCKET_ENTRIES: u64 = 1200;
/// A run of this many entries is never rewritten.
const FULL_RUN: u64 = 1 << 18;

fn bucket_count(entries: u64) -> u32 {
    entries.div_ceil(BUCKET_ENTRIES) as u32
}

fn bucket_of(hash: u32, entries: u64) -> u32 {
    ((u64::from(hash) * u64::from(bucket_count(entries))) >> 32) as u32
}

pub(super) fn save(transaction: &WriteTransaction, keys: &RecentKeys) -> Outcome<()> {
    let (mut runs, mut buckets) = (transaction.open_table(RUNS)?, transaction.open_table(BUCKETS)?);
    let Some((Millis(mut first_time), Millis(last_time))) = keys.times.filter(|_| !keys.entries.is_empty())
    else {
        return Ok(());
    };
    let (mut older, mut length) = (Vec::<KeyEntry>::new(), keys.entries.len() as u64);
    let number = loop {
        let last = runs.last()?.map(|(number, run)| (number.value(), run.value()));
        let Some((number, (its_length, its_first_time, _))) = last else { break 0 };
        if its_length >= FULL_RUN || its_length > 2 * length {
            break number + 1;
        }
        runs.remove(number)?;
        for bucket in 0..bucket_count(its_length) {
            older.extend(decode::<KeyEntry>(
                buckets.remove((number, bucket))?.ok_or("a bucket is missing")?.value(),
            )?);
        }
        (length, first_time) = (length + its_length, its_first_time);
    };

    let mut divided = vec![Vec::new(); bucket_count(length) as usize];
    for entry in older.iter().chain(&keys.entries) {
        divided[bucket_of(entry.hash.get(), length) as usize].push(*entry);
    }
    for (bucket, entries) in (0..).zip(divided) {
        buckets.insert((number, bucket), &*checksummed(entries.as_bytes()))?;
    }
    runs.insert(number, (length, first_time, last_time))?;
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
        let (number, run) = run?;
        let (length, first_time, last_time) = run.value();
        if first_time <= times.end().0 && times.start().0 <= last_time {
            let bucket =
                buckets.get((number.value(), bucket_of(hash.0, length)))?.ok_or("a bucket is missing")?;
            found.extend(positions_of(decode(bucket.value())?, hash));
        }
    }
    Ok(found)
}
