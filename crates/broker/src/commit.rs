//! How decisions reach the log, and how the log rebuilds the broker.
//!
//! 1. Requests stage records in the open batch.
//! 2. [`Broker::close_batch`] hands the batch over, and its new owner writes it as one entry.
//! 3. Once the entry is committed, [`Broker::apply`] shows its messages to consumers.
//!
//! After a restart, [`Broker::restore`] starts from a checkpoint and [`Broker::replay`] takes each
//! later record. A follower goes on like that.

use std::collections::BTreeMap;
use std::sync::Arc;

use apogee_store::message::Message;
use apogee_store::{
    Batch, Checkpoint, Content, Entry, Envelope, IndexEntry, LogPoint, Millis, Pin, Placement, QueueKey,
    QueueOffset, Record, Replayed, Snapshot, Span,
};
use foldhash::HashMap;

use crate::catalog::{Catalog, Fact, Unsaved};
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
    pub moved_offsets: BTreeMap<Arc<str>, BTreeMap<QueueKey, QueueOffset>>,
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
    unsaved: Unsaved,
}

impl Broker {
    pub fn restore(settings: Arc<Settings>, checkpoint: Checkpoint) -> Result<Self, StateError> {
        let Checkpoint { base, is_indexed, index } = checkpoint;
        let state = Some(&base.state[..]).filter(|state| !state.is_empty());
        let (catalog, last_stored_at, holds, transactions): (Catalog, _, Holds, Transactions) =
            state.map(postcard::from_bytes).transpose()?.unwrap_or_default();
        let mut broker = Self {
            settings,
            catalog,
            staging: Staging { last_stored_at, ..Staging::default() },
            index,
            keys: Default::default(),
            pins: Vec::new(),
            unsaved_messages: 0,
            saved_state_bytes: base.state.len() as u64,
            holds: holds.after_restart(),
            transactions,
            rebuild: None,
            started_at: Millis::default(),
            space: Default::default(),
            unreported: Default::default(),
            alarms: Default::default(),
            producers: Default::default(),
            findings: Default::default(),
            members: Default::default(),
            watches: Default::default(),
            meters: Default::default(),
            reunions: Default::default(),
            events: Vec::new(),
            leads: false,
            stopping: false,
            route_changes: 0,
        };
        if !is_indexed {
            broker.begin_rebuild(&base);
        }
        Ok(broker)
    }

    /// Takes in what this broker did not stage.
    pub fn replay(&mut self, replayed: Replayed) -> Result<(), StateError> {
        let record = match replayed {
            Replayed::Record(record) => record,
            Replayed::Entry(..) => return Ok(()),
            Replayed::Reached(point) => {
                self.advance_rebuild(point.position);
                return Ok(());
            }
        };
        let is_before_base = self.advance_rebuild(record.span.position);
        match record.content {
            Content::Members(_) => {}
            Content::Fact(_) if is_before_base => {}
            Content::Fact(fact) => self.enact(postcard::from_bytes(fact)?),
            _ if self.rebuild.is_some() => self.refollow(record, is_before_base),
            _ => self.follow(record),
        }
        Ok(())
    }

    /// Call this once the log is replayed, before any request. A replica calls it when it comes to lead.
    pub fn start(&mut self, now: Millis) {
        assert!(self.rebuild.is_none());
        (self.started_at, self.leads) = (now, true);
        if let Some(Err(refusal)) = self.settings.trace_topic.clone().map(|it| self.topic_or_new(&it, 1, now))
        {
            tracing::warn!("cannot create the topic for traces: {refusal}");
        }
        self.begin_reunions(now);
        self.resume_transactions();
        Vec::from_iter(self.catalog.groups.keys().cloned())
            .iter()
            .for_each(|group| self.review_leases(group));
    }

    pub fn leads(&self) -> bool {
        self.leads
    }

    /// Takes in the committed entry of a batch that this broker staged. Its facts already hold.
    pub fn apply(&mut self, entry: &Entry) {
        entry.records().for_each(|record| self.follow(record));
    }

    fn follow(&mut self, record: Record) {
        self.follow_hold(&record);
        if let Content::Message(envelope, message) = &record.content {
            self.follow_message(record.span, *envelope, message);
        }
    }

    pub(crate) fn follow_hold(&mut self, record: &Record) {
        let Some((hold, begins)) = record.hold() else { return };
        self.pins.extend(Pin::of(record));
        match (&record.content, begins, is_half(hold.due)) {
            (Content::Message(_, half), true, true) => self.open_transaction(record.span, half),
            (Content::Message(..), false, true) => self.close_transaction(hold.position, Decision::Commit),
            (_, _, true) => self.close_transaction(hold.position, Decision::Rollback),
            (_, true, false) => self.holds.add(hold),
            (Content::Message(..), false, false) => self.holds.release(hold),
            (_, false, false) => self.holds.end(hold),
        }
    }

    pub(crate) fn follow_message(&mut self, span: Span, envelope: Envelope, message: &Message) {
        let stored_at = Millis(message.stored_at_ms);
        self.staging.last_stored_at = self.staging.last_stored_at.max(stored_at);
        self.unsaved_messages += 1;
        self.index_keys(span.position, envelope, message);
        if let Placement::Held { .. } = envelope.placement {
            return;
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
        let bytes = encode(&fact, Vec::with_capacity(64));
        self.catalog.unsaved.fact_bytes += bytes.len() as u64;
        self.staging.batch.push_fact(&bytes);
        self.enact(fact);
    }

    /// The same code runs when a fact is decided and when it is replayed.
    fn enact(&mut self, fact: Fact) {
        if let Fact::Expired { starts } = &fact {
            for &(queue, start) in starts {
                if self.rebuild.is_some() {
                    self.leave_holes(queue, start, self.staging.last_stored_at);
                }
                self.index.trim(queue, start);
            }
        }
        self.route_changes +=
            u64::from(matches!(fact, Fact::Topic { .. } | Fact::TopicDeleted { .. } | Fact::Group { .. }));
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

    /// How many times over the memory that no checkpoint has yet calls for one.
    pub fn checkpoint_urgency(&self) -> u64 {
        let entries = self.keys.count().max(self.unsaved_messages) / limits::UNSAVED_ENTRIES;
        (entries as u64).max(self.catalog.unsaved.fact_bytes / (self.settings.state_bytes / 2).max(1))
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
        let unsaved = std::mem::take(&mut self.catalog.unsaved);
        CatalogSnapshot { state: encode(&self.catalog, Vec::new()), unsaved }
    }

    /// Call this right after applying the batch at which `catalog` was taken, which ends at `point`.
    pub fn snapshot(&mut self, catalog: CatalogSnapshot, point: LogPoint, now: Millis) -> Snapshot {
        let CatalogSnapshot { state, unsaved: Unsaved { trims, deleted_topics, .. } } = catalog;
        let mut snapshot = Snapshot {
            point,
            taken_at: now,
            index: self.index.snapshot(&trims, deleted_topics),
            keys: self.keys.clone(),
            shelves: self.holds.shelve(),
            pins: std::mem::take(&mut self.pins),
            undecided: self.transactions.spans().collect(),
            ..Snapshot::default()
        };
        // Midway through a rebuild, the state and the indexes are of different moments.
        if self.rebuild.is_none() {
            snapshot.state = encode(&(self.staging.last_stored_at, &self.holds, &self.transactions), state);
            snapshot.pending_from = self.holds.first_due().map_or(now, |due| due.min(now));
            snapshot.spare_ms = self.settings.retention_ms;
            self.saved_state_bytes = snapshot.state.len() as u64;
        }
        self.unsaved_messages = 0;
        snapshot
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
