//! The messages that wait for their time, in the order that they are due.
//!
//! A checkpoint puts all but the earliest on *shelves* on disk, and a shelf comes back when its first
//! hold is nearly due. So memory does not grow with the number that wait.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use apogee_store::{Hold, Millis, ShelfChanges, ShelfId};
use serde::{Deserialize, Serialize};

/// A full one just fits a 16 KiB page of the database.
const SHELF_HOLDS: usize = 1000;
/// A checkpoint leaves at least this many in memory.
const KEPT_HOLDS: usize = 8192;
/// How long before it is needed a shelf is fetched.
const FETCH_AHEAD_MS: u64 = 200;
/// A follower looks this often at the holds that are this long overdue.
const REVIEW_MS: u64 = 10_000;
const REVIEWED_AT_ONCE: usize = 256;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Holds {
    waiting: BTreeSet<Hold>,
    /// Their end is decided but not committed. After a crash they wait again.
    ending: BTreeSet<Hold>,
    /// Likewise, for those that are not in memory: they are on a shelf, or have ended already.
    #[serde(skip)]
    withdrawn: BTreeSet<Hold>,
    /// By first hold.
    shelves: BTreeMap<(Hold, ShelfId), Shelf>,
    last_shelf: ShelfId,
    /// Holds that ended while they may have been on a shelf.
    ended: BTreeSet<Hold>,
    /// No hold that is due later than this has been handed out.
    reached: Millis,
    #[serde(skip)]
    emptied: Vec<ShelfId>,
    #[serde(skip)]
    reviewed_at: Millis,
}

/// Its holds, until a checkpoint has them.
#[derive(Serialize, Deserialize)]
struct Shelf(#[serde(skip)] Option<Arc<[Hold]>>);

impl Holds {
    pub fn after_restart(mut self) -> Self {
        self.waiting.append(&mut self.ending);
        self
    }

    /// Forgets every hold, for a rebuild to find them again. Gives those that were pending in memory, and
    /// those that had ended on a shelf.
    pub fn clear(&mut self) -> (BTreeSet<Hold>, BTreeSet<Hold>) {
        let Self { waiting, ended, .. } =
            std::mem::replace(self, Self { reached: self.reached, ..Self::default() });
        (waiting, ended)
    }

    /// No hold that is due earlier is pending.
    pub fn first_due(&self) -> Option<Millis> {
        let firsts = [self.waiting.first().copied(), self.ending.first().copied(), self.first_shelved()];
        firsts.into_iter().flatten().map(|hold| hold.due).min()
    }

    /// Recalled messages on shelves count until they would have been due.
    pub fn len(&self) -> usize {
        self.waiting.len() + self.ending.len() + self.shelves.len() * SHELF_HOLDS
    }

    /// How many in memory are past due, and by how many milliseconds the oldest is.
    pub fn overdue(&self, now: Millis) -> (usize, u64) {
        let lateness = self.waiting.first().map_or(0, |hold| now - hold.due);
        (self.waiting.iter().take_while(|hold| hold.due < now).count(), lateness)
    }

    fn first_shelved(&self) -> Option<Hold> {
        self.shelves.first_key_value().map(|((first, _), _)| *first)
    }

    pub fn add(&mut self, hold: Hold) {
        self.waiting.insert(hold);
    }

    pub fn end(&mut self, hold: Hold) {
        let _ = self.ending.remove(&hold) || self.waiting.remove(&hold);
        self.withdrawn.remove(&hold);
        if self.first_shelved().is_some_and(|first| first <= hold) {
            self.ended.insert(hold);
        }
    }

    /// The log gave this message to its queue, whatever the clock says now.
    pub fn release(&mut self, hold: Hold) {
        self.reached = self.reached.max(hold.due);
        self.end(hold);
    }

    /// Keeps the hold from being handed out, unless it is too late for that.
    pub fn withdraw(&mut self, hold: Hold, now: Millis) -> bool {
        let in_time = hold.due > now.max(self.reached);
        if in_time {
            if self.waiting.remove(&hold) { &mut self.ending } else { &mut self.withdrawn }.insert(hold);
        }
        in_time
    }

    pub fn next_deadline(&self) -> Option<Millis> {
        self.waiting.first().map(|hold| hold.due).into_iter().chain(self.next_fetch()).min()
    }

    pub fn next_fetch(&self) -> Option<Millis> {
        self.shelf_to_fetch().map(|(first, _)| Millis(first.due - Millis(FETCH_AHEAD_MS)))
    }

    /// While memory has plenty that come first, the next shelf stays where it is.
    fn shelf_to_fetch(&self) -> Option<(Hold, ShelfId)> {
        let (&(first, id), _) = self.shelves.first_key_value()?;
        (self.waiting.len() < KEPT_HOLDS || self.waiting.first().is_none_or(|hold| first <= *hold))
            .then_some((first, id))
    }

    /// The shelf that must be read from disk now, if any.
    pub fn shelf_due(&mut self, now: Millis) -> Option<ShelfId> {
        let key = self.shelf_to_fetch().filter(|(first, _)| first.due <= now + FETCH_AHEAD_MS)?;
        let Some(holds) = self.shelves[&key].0.clone() else { return Some(key.1) };
        self.unshelve(key.1, &holds);
        None
    }

    pub fn unshelve(&mut self, id: ShelfId, holds: &[Hold]) {
        self.shelves.remove(&(holds[0], id)).expect("a shelf is fetched once");
        self.emptied.push(id);
        for &hold in holds.iter().filter(|hold| !self.ended.contains(hold)) {
            if self.withdrawn.contains(&hold) { &mut self.ending } else { &mut self.waiting }.insert(hold);
        }
        self.ended = self.first_shelved().map(|first| self.ended.split_off(&first)).unwrap_or_default();
    }

    /// Takes up to `most` holds that are due, in order.
    pub fn take_due(&mut self, now: Millis, most: usize) -> Vec<Hold> {
        let first_shelved = self.first_shelved();
        let is_next = |hold: &&Hold| hold.due <= now && first_shelved.is_none_or(|first| **hold < first);
        let due: Vec<_> = self.waiting.iter().take_while(is_next).take(most).copied().collect();
        for hold in &due {
            self.waiting.pop_first();
            self.ending.insert(*hold);
            self.reached = self.reached.max(hold.due);
        }
        due
    }

    /// The first of those that a leader should have ended by now.
    pub fn due_for_review(&mut self, now: Millis) -> Vec<Hold> {
        if self.reviewed_at.0.abs_diff(now.0) < REVIEW_MS {
            return Vec::new();
        }
        self.reviewed_at = now;
        self.waiting
            .iter()
            .take_while(|hold| hold.due + REVIEW_MS < now)
            .take(REVIEWED_AT_ONCE)
            .copied()
            .collect()
    }

    /// Ends a hold after its review. There may be more like it.
    pub fn give_up(&mut self, hold: Hold) {
        self.end(hold);
        self.reviewed_at = Millis(0);
    }

    /// Fills as many shelves as it can, for a checkpoint to save.
    pub fn shelve(&mut self) -> ShelfChanges {
        let mut changes = ShelfChanges { filled: Vec::new(), emptied: std::mem::take(&mut self.emptied) };
        let count = self.waiting.len().saturating_sub(KEPT_HOLDS) / SHELF_HOLDS * SHELF_HOLDS;
        let Some(&first) = self.waiting.iter().nth(self.waiting.len() - count) else { return changes };
        for holds in
            Vec::from_iter(self.waiting.split_off(&first)).chunks(SHELF_HOLDS).map(Arc::<[Hold]>::from)
        {
            self.last_shelf.0 += 1;
            self.shelves.insert((holds[0], self.last_shelf), Shelf(Some(holds.clone())));
            changes.filled.push((self.last_shelf, holds));
        }
        changes
    }

    pub fn shelves_saved(&mut self, changes: &ShelfChanges) {
        for (id, holds) in &changes.filled {
            self.shelves.entry((holds[0], *id)).and_modify(|shelf| shelf.0 = None);
        }
    }
}
