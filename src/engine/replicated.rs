//! An engine whose log is a cluster's.
//!
//! It begins as a follower, which replays committed entries, and may come to lead. It never follows
//! again, since a leader's state includes decisions that may never be committed. Its successor begins from
//! the latest checkpoint instead.

use std::sync::Arc;

use apogee_broker::Broker;
use apogee_store::disk::{Claim, Space};
use apogee_store::{
    Base, Batch, Disk, Entry, EntryIndex, EntryKind, Excerpt, Intake, Lineage, Log, LogPoint, Origin,
    Position, Replayed, StoreError,
};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::recovery::{Recovered, Replay, Replayer, recover};
use super::{Closed, Engine, Setup, upkeep};

#[derive(Default)]
pub(super) struct Wakers {
    pub work: Notify,
    pub chores: Notify,
}

/// An engine at its checkpoint, and a log that may go further.
pub struct Follower {
    pub engine: Arc<Engine>,
    pub log: Log,
    /// Of the whole log.
    pub lineage: Lineage,
    /// The first entry that can be read.
    pub first: EntryIndex,
}

impl Engine {
    /// Makes a single node's log, or an empty one, the log of a cluster with these members. The entry that
    /// names them counts as committed, since no other node has any.
    pub fn found_cluster(disk: Arc<dyn Disk>, setup: &Setup, members: &[u8]) -> anyhow::Result<()> {
        let Recovered { store, broker, mut log, .. } = recover(disk, setup, Replay::All)?;
        let (mut batch, now) = (Batch::default(), (setup.clock)());
        batch.push_members(members);
        let entry =
            log.append(EntryKind::Membership, Origin { time: now, ..Origin::default() }, &mut batch)?.entry;
        store.syncer.sync(entry.end().position)?;
        let (checkpoints, lineage) = (&*store.checkpoints, Lineage::founded_by(&entry));
        Replayer { broker, checkpoints, lineage, now }.save(entry.end())?;
        Ok(checkpoints.file_base().map(drop)?)
    }

    pub fn open_follower(disk: Arc<dyn Disk>, setup: &Setup) -> anyhow::Result<Follower> {
        let Recovered { store, broker, log, saved, lineage } = recover(disk, setup, Replay::ToCheckpoint)?;
        let (first, mut applied) = (store.segments.whole_from().index.max(lineage.founded), lineage.clone());
        applied.truncate(saved.index);
        let engine = Self::new(store, setup, broker, (saved, saved), applied, Some(Wakers::default()))?;
        Ok(Follower { engine, log, lineage, first })
    }

    /// A follower at the latest checkpoint. This engine's upkeep and clock must have ended.
    pub fn successor(&self, setup: &Setup) -> anyhow::Result<Arc<Self>> {
        let checkpoint = self.store.checkpoints.latest()?;
        let (saved, lineage) = (checkpoint.base.point, checkpoint.base.lineage.clone());
        let broker = Broker::restore(setup.settings.clone(), checkpoint)?;
        Ok(Self::new(self.store.clone(), setup, broker, (saved, saved), lineage, Some(Wakers::default()))?)
    }

    fn wakers(&self) -> &Wakers {
        self.wakers.as_ref().expect("this is a replica's engine")
    }

    pub fn applied(&self) -> LogPoint {
        self.core.lock().applied
    }

    /// Takes in the next committed entry, which this engine did not stage.
    pub fn follow(&self, entry: &Entry) -> anyhow::Result<()> {
        let mut broker = self.lock();
        assert_eq!(entry.start(), broker.core.applied);
        entry.records().try_for_each(|record| broker.replay(Replayed::Record(record)))?;
        broker.core.lineage.note(entry);
        broker.core.applied = entry.end();
        Ok(())
    }

    /// Whether a follower should wait for a checkpoint before it takes in more.
    pub fn is_far_ahead(&self) -> bool {
        self.core.lock().is_far_ahead(&self.sizes)
    }

    /// Every entry of the log must have been applied.
    pub fn lead(&self) {
        let mut broker = self.lock();
        broker.core.lease = Some(Instant::now());
        broker.start(self.now());
    }

    /// No other leader can be elected before `until`.
    pub fn extend_lease(&self, until: Instant) {
        self.core.lock().lease = Some(until);
    }

    /// Waits until a leader has something to commit, and moves it into `batch`. Dropping the future loses
    /// nothing.
    pub async fn next_batch(&self, batch: &mut Batch) -> Closed {
        loop {
            if let Some(mut core) = Some(self.core.lock()).filter(|core| core.has_work(&self.sizes)) {
                return core.close(batch);
            }
            self.wakers().work.notified().await;
        }
    }

    /// Whether a follower's upkeep waits for [`Self::fill_order`], and if so, wants a new segment first.
    pub fn order_to_fill(&self) -> Option<bool> {
        let core = self.core.lock();
        core.order.filter(|_| !core.broker.leads()).map(|order| order.in_new_segment)
    }

    /// A follower needs no entry to take a snapshot, since its state is never ahead of its log.
    pub fn fill_order(&self) {
        let core = &mut *self.core.lock();
        if !core.broker.leads() && core.order.take().is_some_and(|order| order.snapshot) {
            let catalog = core.broker.snapshot_catalog();
            core.take_snapshot(catalog, self.now());
        }
    }

    /// The pause between two rounds of upkeep.
    pub async fn rest(&self) {
        self.ended.run_until_cancelled(timeout(upkeep::ROUND, self.wakers().chores.notified())).await;
    }

    /// A leader refuses sends when any replica's disk is full, or that one could never free it.
    pub fn note_others_space(&self, fullest: Option<Space>) {
        self.core.lock().others_space = fullest;
    }

    /// From now on a write fails where it would wait for room.
    pub fn stop_waiting(&self) {
        self.store.reserve.stop_waiting();
    }

    /// The latest checkpoint's.
    pub fn base(&self) -> Result<Base, StoreError> {
        self.store.checkpoints.base()
    }

    /// Of the latest checkpoint. No file has been thinned by a later one.
    pub fn saved(&self) -> LogPoint {
        self.core.lock().saved
    }

    pub fn excerpt(&self, from: Position, until: LogPoint) -> Result<Excerpt, StoreError> {
        self.store.segments.excerpt(from, until, (self.sizes.segment as usize / 4).min(4 << 20))
    }

    /// The disk, for a small write that must succeed even when it is full.
    pub fn vital_disk(&self) -> Arc<dyn Disk> {
        self.store.reserve.disk(Claim::Checkpoint)
    }

    pub fn open_intake(&self) -> Result<Intake, StoreError> {
        Intake::open(self.store.reserve.disk(Claim::Log), self.store.segments.store)
    }
}
