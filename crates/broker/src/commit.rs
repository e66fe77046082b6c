//! How decisions reach the log, and how the log rebuilds the broker.
//!
//! 1. Requests stage records in the open batch.
//! 2. [`Broker::close_batch`] hands the batch over, and its new owner writes it as one entry.
//! 3. Once the entry is committed, [`Broker::apply`] shows its messages to consumers.
//!
//! After a restart, [`Broker::restore`] starts from a checkpoint and [`Broker::replay`] takes each
//! later entry.

use std::sync::Arc;

use apogee_store::message::Message;
use apogee_store::{
    Batch, Content, Entry, Envelope, Hold, IndexEntry, Millis, Placement, QueueIndex, QueueKey, QueueOffset,
    Record, Snapshot, Span, TopicId,
};
use foldhash::HashMap;

use crate::catalog::{Catalog, Fact};
use crate::holds::Holds;
use crate::transactions::{Transactions, is_half};
use crate::{Broker, Decision, Settings, WatchKey, limits};

/// What has been decided since the last batch was closed, and what deciding needs.
#[derive(Default)]
pub(crate) struct Staging {
    pub batch: Batch,
    /// The next offset of each queue written since the start. The index knows the others'.
    pub next_offsets: HashMap<QueueKey, QueueOffset>,
    /// Group offsets that moved. However often one moves, a batch records it once.
    pub moved_offsets: HashMap<Arc<str>, HashMap<QueueKey, QueueOffset>>,
    turn: u32,
    /// Store times never go back, even when the clock does, so a queue can be searched by time.
    pub last_stored_at: Millis,
}

impl Staging {
    /// Spreads the requests that name no queue.
    pub fn next_turn(&mut self) -> u32 {
        self.turn = self.turn.wrapping_add(1);
        self.turn
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the broker's state cannot be decoded ({0}); it was written by a different build of Apogee")]
pub struct StateError(#[from] postcard::Error);

/// The first half of a checkpoint: the catalog as of the batch just closed.
pub struct CatalogSnapshot {
    state: Vec<u8>,
    deleted_topics: Vec<TopicId>,
}

impl Broker {
    pub fn restore(
        settings: Arc<Settings>,
        state: Option<&[u8]>,
        index: QueueIndex,
    ) -> Result<Self, StateError> {
        let (catalog, last_stored_at, first_stored_at, holds, transactions): (
            Catalog,
            _,
            _,
            Holds,
            Transactions,
        ) = state.map(postcard::from_bytes).transpose()?.unwrap_or_default();
        Ok(Self {
            settings,
            catalog,
            staging: Staging { last_stored_at, ..Staging::default() },
            index,
            keys: Default::default(),
            holds: holds.after_restart(),
            transactions,
            started_at: Millis::default(),
            alarms: Default::default(),
            producers: Default::default(),
            findings: Default::default(),
            members: Default::default(),
            watches: Default::default(),
            meters: crate::meter::Meters::since(first_stored_at),
            reunions: Default::default(),
            events: Vec::new(),
            stopping: false,
        })
    }

    /// Takes in an entry that this broker did not stage.
    pub fn replay(&mut self, entry: &Entry) -> Result<(), StateError> {
        for record in entry.records() {
            match record.content {
                Content::Fact(fact) => self.catalog.apply(postcard::from_bytes(fact)?),
                _ => self.follow(record),
            }
        }
        Ok(())
    }

    /// Call this once the log is replayed, before any request.
    pub fn start(&mut self, now: Millis) {
        self.started_at = now;
        self.begin_reunions(now);
        self.resume_transactions();
        Vec::from_iter(self.catalog.groups.keys().cloned())
            .iter()
            .for_each(|group| self.review_leases(group));
    }

    /// Takes in the committed entry of a batch that this broker staged. Its facts already hold.
    pub fn apply(&mut self, entry: &Entry) {
        entry.records().for_each(|record| self.follow(record));
    }

    fn follow(&mut self, record: Record) {
        match record.content {
            Content::Message(envelope, message) => self.place(record.span, envelope, &message),
            Content::Dropped(hold) if is_half(hold.due) => {
                self.close_transaction(hold.position, Decision::Rollback)
            }
            Content::Dropped(hold) => self.holds.end(hold),
            Content::Fact(_) => {}
        }
    }

    fn place(&mut self, span: Span, envelope: Envelope, message: &Message) {
        let stored_at = Millis(message.stored_at_ms);
        self.staging.last_stored_at = self.staging.last_stored_at.max(stored_at);
        self.meters.first_stored_at.get_or_insert(stored_at);
        self.index_keys(span.position, envelope, message);
        match envelope.placement {
            Placement::Held { due } if is_half(due) => return self.open_transaction(span.position, message),
            Placement::Held { due } => return self.holds.add(Hold { due, position: span.position }),
            Placement::Released(hold) if is_half(hold.due) => {
                self.close_transaction(hold.position, Decision::Commit)
            }
            Placement::Released(hold) => self.holds.release(hold),
            Placement::Queued => {}
        }
        let queue = QueueKey { topic: envelope.topic, queue: message.queue };
        self.index.push(
            queue,
            QueueOffset(message.queue_offset),
            IndexEntry::new(span, stored_at, envelope.tag_hash),
        );
        self.wake(WatchKey::Queue(queue));
        self.wake(WatchKey::Topic(queue.topic));
    }

    pub(crate) fn decide(&mut self, fact: Fact) {
        // Offsets that moved before this fact must be replayed before it.
        self.stage_offsets();
        self.staging.batch.push_fact(&encode(&fact, Vec::with_capacity(64)));
        self.catalog.apply(fact);
    }

    /// Whether the open batch holds anything that should be committed now.
    pub fn has_staged(&self) -> bool {
        !self.staging.batch.is_empty()
    }

    /// Whether senders should wait until the open batch is committed.
    pub fn is_backlogged(&self) -> bool {
        self.staging.batch.size() >= limits::BATCH_BYTES
    }

    /// Whether the indexes hold so much in memory that a checkpoint should take it now.
    pub fn wants_checkpoint(&self) -> bool {
        self.keys.count() >= limits::UNSAVED_KEYS
    }

    /// Swaps the open batch for `empty`, whose memory the next one reuses.
    pub fn close_batch(&mut self, empty: &mut Batch) {
        assert!(empty.is_empty());
        self.stage_offsets();
        std::mem::swap(&mut self.staging.batch, empty);
    }

    /// Call this right after [`Self::close_batch`], when the catalog is exactly that batch's.
    pub fn snapshot_catalog(&mut self) -> CatalogSnapshot {
        assert!(!self.has_staged() && self.staging.moved_offsets.is_empty());
        let deleted_topics = std::mem::take(&mut self.catalog.deleted_topics);
        CatalogSnapshot { state: encode(&self.catalog, Vec::new()), deleted_topics }
    }

    /// Call this right after applying the batch at which `catalog` was taken.
    pub fn snapshot(&mut self, CatalogSnapshot { state, deleted_topics }: CatalogSnapshot) -> Snapshot {
        self.index.remove_topics(&deleted_topics);
        let shelves = self.holds.shelve();
        let rest =
            (self.staging.last_stored_at, self.meters.first_stored_at, &self.holds, &self.transactions);
        Snapshot {
            state: encode(&rest, state),
            index: self.index.snapshot(),
            keys: self.keys.clone(),
            shelves,
            deleted_topics,
        }
    }

    /// Frees the memory of what a checkpoint now holds.
    pub fn snapshot_saved(&mut self, snapshot: &Snapshot) {
        self.index.release(&snapshot.index);
        self.keys.release(&snapshot.keys);
        self.holds.shelves_saved(&snapshot.shelves);
    }
}

fn encode(value: &impl serde::Serialize, out: Vec<u8>) -> Vec<u8> {
    postcard::to_extend(value, out).expect("our state always serialises into memory")
}
