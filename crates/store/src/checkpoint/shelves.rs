//! Holds that are far from due, put away in sorted groups.

use std::sync::Arc;

use redb::{ReadTransaction, ReadableTable, TableDefinition, WriteTransaction};
use serde::{Deserialize, Serialize};
use zerocopy::IntoBytes;
use zerocopy::little_endian::U64;

use super::database::{Outcome, decode};
use crate::{Hold, Millis, Position};

const SHELVES: TableDefinition<u64, &[u8]> = TableDefinition::new("shelves");

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ShelfId(pub u64);

#[derive(Debug, Default)]
pub struct ShelfChanges {
    pub filled: Vec<(ShelfId, Arc<[Hold]>)>,
    pub emptied: Vec<ShelfId>,
}

pub(super) fn save(transaction: &WriteTransaction, changes: &ShelfChanges) -> Outcome<()> {
    let mut shelves = transaction.open_table(SHELVES)?;
    for id in &changes.emptied {
        shelves.remove(id.0)?;
    }
    for (id, holds) in &changes.filled {
        let words: Vec<[U64; 2]> =
            holds.iter().map(|hold| [hold.due.0.into(), hold.position.0.into()]).collect();
        shelves.insert(id.0, words.as_bytes())?;
    }
    Ok(())
}

pub(super) fn read(transaction: &ReadTransaction, id: ShelfId) -> Outcome<Vec<Hold>> {
    let shelves = transaction.open_table(SHELVES)?;
    let shelf = shelves.get(id.0)?.ok_or("a shelf of timers is missing")?;
    holds(shelf.value())
}

pub(super) fn search(transaction: &ReadTransaction, wanted: impl Fn(&Hold) -> bool) -> Outcome<Vec<Hold>> {
    let mut found = Vec::new();
    for shelf in transaction.open_table(SHELVES)?.iter()? {
        found.extend(holds(shelf?.1.value())?.into_iter().filter(&wanted));
    }
    Ok(found)
}

fn holds(shelf: &[u8]) -> Outcome<Vec<Hold>> {
    let hold =
        |[due, position]: &[U64; 2]| Hold { due: Millis(due.get()), position: Position(position.get()) };
    Ok(decode(shelf)?.iter().map(hold).collect())
}
