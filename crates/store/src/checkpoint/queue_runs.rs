//! The queue index on disk.

use redb::{ReadTransaction, ReadableTable, TableDefinition, WriteTransaction};
use zerocopy::IntoBytes;

use super::{Outcome, checksummed, decode};
use crate::index::{IndexEntry, IndexSnapshot, PAGE_ENTRIES, PageMiss};
use crate::{QueueKey, QueueOffset, TopicId};

/// Runs of index entries by topic, queue and first offset. No run crosses a page's boundary, and
/// none is ever rewritten, so a checkpoint costs only what is new.
const RUNS: TableDefinition<(u32, u32, u64), &[u8]> = TableDefinition::new("queue runs");

pub(super) fn save(
    transaction: &WriteTransaction,
    index: &IndexSnapshot,
    deleted: &[TopicId],
) -> Outcome<()> {
    let mut runs = transaction.open_table(RUNS)?;
    for &TopicId(topic) in deleted {
        runs.retain_in((topic, 0, 0)..=(topic, u32::MAX, u64::MAX), |_, _| false)?;
    }
    let mut queues: Vec<_> = index.0.iter().collect();
    queues.sort_unstable_by_key(|(key, _)| *key);
    for (QueueKey { topic: TopicId(topic), queue }, entries) in queues {
        let (mut offset, mut rest) = (entries.saved.0, &entries.recent[..]);
        while !rest.is_empty() {
            let room = (PAGE_ENTRIES - offset % PAGE_ENTRIES) as usize;
            let (run, later) = rest.split_at(room.min(rest.len()));
            runs.insert((*topic, *queue, offset), &*checksummed(run.as_bytes()))?;
            (offset, rest) = (offset + run.len() as u64, later);
        }
    }
    Ok(())
}

pub(super) fn read_page(transaction: &ReadTransaction, miss: PageMiss) -> Outcome<Vec<IndexEntry>> {
    let key = |offset: QueueOffset| (miss.queue.topic.0, miss.queue.queue, offset.0);
    let (start, runs) = (miss.page_start(), transaction.open_table(RUNS)?);
    let mut page = Vec::new();
    for run in runs.range(key(start)..key(start + PAGE_ENTRIES))? {
        let (first, bytes) = run?;
        if first.value() != key(start + page.len() as u64) {
            break;
        }
        page.extend(decode::<IndexEntry>(bytes.value())?);
    }
    if start + page.len() as u64 <= miss.offset {
        return Err(format!("it lacks offset {} of {:?}", miss.offset, miss.queue).into());
    }
    Ok(page)
}
