//! What consensus must know of a log without reading it, and after thinning has removed its entries.

use serde::{Deserialize, Serialize};

use crate::{Entry, EntryIndex};

/// It grows by a few bytes with each leader and each change of members. A single node's is empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    /// The entries before this were a single node's. They count as term 0, whatever they say.
    pub founded: EntryIndex,
    /// The first entry of each later term.
    terms: Vec<(EntryIndex, u64)>,
    memberships: Vec<(EntryIndex, Vec<u8>)>,
}

impl Lineage {
    /// Of a cluster whose first entry is this membership.
    pub fn founded_by(entry: &Entry) -> Self {
        let mut lineage = Self { founded: entry.start().index, ..Self::default() };
        lineage.note(entry);
        lineage
    }

    pub fn note(&mut self, entry: &Entry) {
        let index = entry.start().index;
        self.note_term(index, entry.origin().term);
        entry.members().into_iter().for_each(|members| self.note_members(index, members));
    }

    pub fn note_term(&mut self, index: EntryIndex, term: u64) {
        if term != self.term_at(index) {
            self.terms.push((index, term));
        }
    }

    pub fn note_members(&mut self, index: EntryIndex, members: &[u8]) {
        self.memberships.push((index, members.into()));
    }

    /// Forgets this entry and all after it.
    pub fn truncate(&mut self, index: EntryIndex) {
        self.terms.retain(|&(first, _)| first < index);
        self.memberships.retain(|&(at, _)| at < index);
    }

    pub fn term_at(&self, index: EntryIndex) -> u64 {
        self.terms.iter().rfind(|&&(first, _)| first <= index).map_or(0, |&(_, term)| term)
    }

    /// The last membership entry before `end`.
    pub fn members_before(&self, end: EntryIndex) -> Option<(EntryIndex, &[u8])> {
        self.memberships.iter().rfind(|(at, _)| *at < end).map(|(at, members)| (*at, &members[..]))
    }
}
