//! The queue index on disk.

use std::ops::Range;

use redb::{ReadTransaction, ReadableTable, Table, TableDefinition, WriteTransaction};
use zerocopy::IntoBytes;

use super::database::{Outcome, decode};
use super::ledger::Posting;
use crate::index::{IndexEntry, PAGE_ENTRIES, Page, QueueChange, page_start};
use crate::{Millis, QueueKey, QueueOffset};

type Key = (u32, u32, u64);

/// Runs of index entries by topic, queue and first offset. No run crosses a page's boundary, and
/// none is ever rewritten, so a checkpoint costs only what is new.
const RUNS: TableDefinition<Key, &[u8]> = TableDefinition::new("queue runs");

fn key(queue: QueueKey, offset: QueueOffset) -> Key {
    (queue.topic.0, queue.queue, offset.0)
}

/// Adds each queue's new entries, removes those before its start, and brings its summary up to date.
pub(super) fn save(
    transaction: &WriteTransaction,
    changes: &mut [QueueChange],
    posting: &mut Posting,
) -> Outcome<()> {
    let mut runs = transaction.open_table(RUNS)?;
    for change in changes {
        let mut rest = &change.added[..];
        while !rest.is_empty() {
            let offset = change.summary.end.0 - rest.len() as u64;
            let room = (PAGE_ENTRIES - offset % PAGE_ENTRIES) as usize;
            let run = rest.split_off(..room.min(rest.len())).expect("it is within");
            runs.insert(key(change.queue, QueueOffset(offset)), run.as_bytes())?;
        }
        posting.add_queued(change.added.iter().filter_map(IndexEntry::span));
        if change.summary.start < change.new_start {
            prune(&mut runs, change, posting)?;
        }
    }
    Ok(())
}

fn prune(runs: &mut Table<Key, &[u8]>, change: &mut QueueChange, posting: &mut Posting) -> Outcome<()> {
    let QueueChange { queue, summary, new_start, freed, .. } = change;
    summary.first_stored_at = Millis(0);
    // One entry further, to learn the time of the new first.
    let (mut offset, end) = (summary.start, summary.end.min(*new_start + 1));
    while offset < end {
        let page = read_page(runs, *queue, offset)?;
        for entry in
            page.from(offset).ok_or_else(|| lacking(*queue, offset))?.iter().take((end - offset) as usize)
        {
            if offset == *new_start {
                summary.first_stored_at = entry.stored_at();
            } else if let Some(span) = entry.span() {
                posting.remove_queued(span)?;
                *freed += u64::from(span.length);
            }
            offset = offset + 1;
        }
    }
    // The run that holds the new start stays whole.
    let holding =
        runs.range(key(*queue, QueueOffset(0))..=key(*queue, *new_start))?.next_back().transpose()?;
    let kept_from = holding.map(|(key, _)| key.value()).filter(|_| *new_start < summary.end);
    runs.retain_in(key(*queue, QueueOffset(0))..kept_from.unwrap_or(key(*queue, *new_start)), |_, _| false)?;
    (summary.start, summary.bytes) = (*new_start, summary.bytes - *freed);
    Ok(())
}

pub(super) fn lacking(queue: QueueKey, offset: QueueOffset) -> String {
    format!("it lacks offset {offset} of queue {} of topic {}", queue.queue, queue.topic.0)
}

pub(super) fn page(transaction: &ReadTransaction, queue: QueueKey, offset: QueueOffset) -> Outcome<Page> {
    read_page(&transaction.open_table(RUNS)?, queue, offset)
}

/// What there is of the page that `offset` belongs to.
fn read_page(
    runs: &impl ReadableTable<Key, &'static [u8]>,
    queue: QueueKey,
    offset: QueueOffset,
) -> Outcome<Page> {
    let Range { start, end } = page_start(offset)..page_start(offset) + PAGE_ENTRIES;
    let (mut first, mut entries) = (None, Vec::new());
    for run in runs.range(key(queue, start)..key(queue, end))? {
        let (its_key, bytes) = run?;
        let first = *first.get_or_insert(QueueOffset(its_key.value().2));
        if its_key.value() != key(queue, first + entries.len() as u64) {
            return Err(lacking(queue, first + entries.len() as u64).into());
        }
        entries.extend(decode::<IndexEntry>(bytes.value())?);
    }
    Ok(Page { first: first.unwrap_or(start), entries: entries.into() })
}
