//! The types that openraft is given, and ours for what it would otherwise put on the disk or the wire.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use apogee_store::{Batch, Entry, EntryIndex, Lineage, Sealed};
use openraft::entry::{RaftEntry, RaftPayload};
use openraft::vote::leader_id_std::{CommittedLeaderId, LeaderId};
use openraft::{BasicNode, EntryPayload, alias};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::machine::Machine;

openraft::declare_raft_types!(
    pub Types: D = Proposal, R = (), NodeId = NodeId, LeaderId = LeaderId<u64, NodeId>, Entry = Item
);

pub type Raft = openraft::Raft<Types, Arc<Machine>>;
pub type LogId = alias::LogIdOf<Types>;
pub type Vote = alias::VoteOf<Types>;
pub type Membership = openraft::Membership<NodeId, BasicNode>;
pub type Payload = EntryPayload<Proposal, Membership>;

/// As in `--node-id`.
pub type Number = u16;

/// A node that has lost its data has forgotten its votes and its entries, so to Raft it is another node.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId {
    pub number: Number,
    /// Drawn for each data directory. 0 keeps the place of a member that has not been heard from yet.
    pub incarnation: u64,
}

impl NodeId {
    pub fn placeholder(number: Number) -> Self {
        Self { number, incarnation: 0 }
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{:x}", self.number, self.incarnation)
    }
}

/// A term and an index.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct EntryId(pub u64, pub u64);

impl From<LogId> for EntryId {
    fn from(id: LogId) -> Self {
        Self(id.leader_id.term, id.index)
    }
}

impl From<EntryId> for LogId {
    fn from(EntryId(term, index): EntryId) -> Self {
        Self::new(CommittedLeaderId::new(term), index)
    }
}

/// Of the entry before `end`.
pub fn id_before(lineage: &Lineage, end: EntryIndex) -> Option<LogId> {
    let index = end.0.checked_sub(1)?;
    Some(EntryId(lineage.term_at(EntryIndex(index)), index).into())
}

/// The state as of `end`.
pub fn meta_before(lineage: &Lineage, end: EntryIndex) -> alias::SnapshotMetaOf<Types> {
    let stored = |(at, members): (EntryIndex, _)| {
        openraft::StoredMembership::new(id_before(lineage, at + 1), decode_members(members))
    };
    let last_membership = lineage.members_before(end).map(stored).unwrap_or_default();
    openraft::SnapshotMeta { last_log_id: id_before(lineage, end), last_membership }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Ballot {
    pub term: u64,
    node: NodeId,
    is_elected: bool,
}

impl From<Vote> for Ballot {
    fn from(vote: Vote) -> Self {
        Self { term: vote.leader_id.term, node: vote.leader_id.voted_for, is_elected: vote.committed }
    }
}

impl From<Ballot> for Vote {
    fn from(Ballot { term, node, is_elected }: Ballot) -> Self {
        Self { leader_id: LeaderId { term, voted_for: node }, committed: is_elected }
    }
}

/// The voters, of which there are two sets during a change, and every member's address.
type Members = (Vec<BTreeSet<NodeId>>, BTreeMap<NodeId, String>);

pub fn encode_members(membership: &Membership) -> Vec<u8> {
    let addresses = membership.nodes().map(|(id, node)| (*id, node.addr.clone())).collect();
    postcard::to_stdvec::<Members>(&(membership.get_joint_config().clone(), addresses))
        .expect("it is in memory")
}

pub fn decode_members(bytes: &[u8]) -> Membership {
    let (voters, addresses): Members = postcard::from_bytes(bytes).expect("it has passed its checksum");
    membership(voters, addresses)
}

pub fn membership(voters: Vec<BTreeSet<NodeId>>, addresses: BTreeMap<NodeId, String>) -> Membership {
    let nodes: BTreeMap<_, _> = addresses.into_iter().map(|(id, addr)| (id, BasicNode { addr })).collect();
    Membership::new(voters, nodes).expect("every voter has an address")
}

/// The leader's batch. Its records get their positions only when Raft has given it a place in the log.
#[derive(Debug, Clone, Default)]
pub struct Proposal(pub Arc<Mutex<Draft>>);

#[derive(Debug, Default)]
pub struct Draft {
    pub batch: Batch,
    pub sealed: Option<Sealed>,
}

impl fmt::Display for Proposal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a batch")
    }
}

/// An entry, as Raft handles it.
#[derive(Debug)]
pub struct Item {
    pub id: LogId,
    pub form: Form,
}

#[derive(Debug)]
pub enum Form {
    /// On its way into the leader's log.
    Proposed(Payload),
    Sealed(Entry),
    /// Raft would read any length of log into memory to apply it, or to look for members. It gets these
    /// instead, and the state machine reads the entries for itself.
    Stub(Option<Membership>),
}

impl From<Entry> for Item {
    fn from(entry: Entry) -> Self {
        Self { id: EntryId(entry.origin().term, entry.start().index.0).into(), form: Form::Sealed(entry) }
    }
}

impl fmt::Display for Item {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.id.fmt(formatter)
    }
}

impl RaftEntry for Item {
    type CommittedLeaderId = CommittedLeaderId<u64>;
    type Payload = Payload;

    fn new(id: LogId, payload: Payload) -> Self {
        Self { id, form: Form::Proposed(payload) }
    }

    fn log_id_parts(&self) -> (&Self::CommittedLeaderId, u64) {
        (&self.id.leader_id, self.id.index)
    }

    fn get_membership(&self) -> Option<Membership> {
        match &self.form {
            Form::Proposed(payload) => payload.get_membership(),
            Form::Sealed(entry) => entry.members().map(decode_members),
            Form::Stub(membership) => membership.clone(),
        }
    }
}
