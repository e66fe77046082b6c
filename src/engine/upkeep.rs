//! The thread that saves checkpoints and applies retention.
//!
//! A sweep is a checkpoint, then giving back the space of what that checkpoint no longer needs, then
//! deciding what has expired since. The next sweep frees that.

use std::time::Duration;

use apogee_store::disk::Claim;
use apogee_store::{Circumstances, Collector, EntryIndex, Millis, Position, Snapshot, StoreError};

use super::Engine;
use super::committer::Order;
use super::recovery::Store;

pub(super) const ROUND: Duration = Duration::from_millis(200);
const SWEEP_MS: u64 = 10_000;
/// While the disk is short of space.
const HASTY_SWEEP_MS: u64 = 1000;

pub struct Upkeep {
    collector: Collector,
    stage: Stage,
    swept_at: Millis,
    /// What the next checkpoint must be, if there must be one though nothing more is written.
    owed: Option<Order>,
    /// The last sweep left work undone.
    is_behind: bool,
    /// The log's end at the last round.
    written: Position,
    /// Entries from here on may yet be sent to another replica.
    pub whole_from: EntryIndex,
}

#[derive(PartialEq, Eq)]
enum Stage {
    Resting,
    AwaitingSnapshot,
    Collecting,
}

impl Upkeep {
    pub fn new(engine: &Engine) -> Self {
        let Store { reserve, segments, .. } = &engine.store;
        let collector = Collector::new(reserve.disk(Claim::Copy), segments.clone(), engine.sizes.segment);
        let (owed, is_behind, written) = Default::default();
        let (stage, whole_from) = (Stage::Resting, EntryIndex(u64::MAX));
        Self { collector, stage, swept_at: engine.now(), owed, is_behind, written, whole_from }
    }

    /// How far `whole_from` must move for all that is worth thinning to be thinned.
    pub fn wanted_until(&self) -> EntryIndex {
        self.collector.wanted_until()
    }

    /// Runs until the engine closes, and ends with a checkpoint.
    pub(super) fn run(mut self, engine: &Engine) -> Result<(), StoreError> {
        loop {
            let is_busy = self.step(engine)?;
            let mut core = engine.core.lock();
            if !is_busy && core.snapshot.is_none() && !core.closing && core.failure.is_none() {
                engine.chores.wait_for(&mut core, ROUND);
            }
            if core.closing || core.failure.is_some() {
                break;
            }
        }
        for is_ordered in [true, false].into_iter().skip((self.stage != Stage::AwaitingSnapshot).into()) {
            if !is_ordered {
                engine.order(Order { snapshot: true, in_new_segment: false });
            }
            let mut core = engine.core.lock();
            engine.chores.wait_while(&mut core, |core| core.snapshot.is_none() && core.failure.is_none());
            let Some(snapshot) = core.snapshot.take() else { break };
            drop(core);
            save(engine, snapshot)?;
        }
        Ok(())
    }

    /// Does the next piece of work, and says whether another could follow at once.
    pub fn step(&mut self, engine: &Engine) -> Result<bool, StoreError> {
        // Another replica has a sound copy, and should take over.
        if let Some(damage) = engine.store.segments.damage().filter(|_| engine.wakers.is_some()) {
            return Err(StoreError::Damaged(damage));
        }
        let (room, now) = (engine.measure_space()?, engine.now());
        let mut core = engine.core.lock();
        let (written, is_urgent) = (core.applied.position, core.checkpoint_urgency(&engine.sizes) > 0);
        let (is_saved, ends_in_records) = (core.saved.position == written, core.ends_in_records);
        let (snapshot, is_short) = (core.snapshot.take(), core.broker.disk_is_short());
        drop(core);

        match self.stage {
            Stage::Resting => {
                // The clock can be set back.
                let rested_ms = now.0.abs_diff(self.swept_at.0);
                if is_urgent
                    || self.is_behind
                    || rested_ms >= if is_short { HASTY_SWEEP_MS } else { SWEEP_MS }
                {
                    let order = self.owed.take().or((!is_saved).then(Order::default));
                    order.into_iter().for_each(|order| engine.order(Order { snapshot: true, ..order }));
                    self.stage = if order.is_some() { Stage::AwaitingSnapshot } else { Stage::Collecting };
                    return Ok(true);
                }
                // Damage to the last entry could pass for a torn write, until a later one vouches for it.
                if std::mem::replace(&mut self.written, written) == written && ends_in_records && !is_saved {
                    engine.store.syncer.sync(written)?;
                    engine.order(Order::default());
                }
                return Ok(false);
            }
            Stage::AwaitingSnapshot => {
                let Some(snapshot) = snapshot else { return Ok(false) };
                save(engine, snapshot)?;
                self.stage = Stage::Collecting;
            }
            Stage::Collecting => {
                let circumstances = Circumstances { now, is_short, room, whole_from: self.whole_from };
                if !self.collector.collect(&engine.store.checkpoints, circumstances)? || is_urgent {
                    self.expire(engine, circumstances)?;
                    (self.stage, self.swept_at) = (Stage::Resting, now);
                }
            }
        }
        Ok(true)
    }

    fn expire(&mut self, engine: &Engine, circumstances: Circumstances) -> Result<(), StoreError> {
        let (mut is_partial, mut has_expired) = (false, false);
        if engine.lock().leads() {
            let mut expiry = engine.lock().plan_expiry(circumstances.now);
            expiry.walk(|queue, offset, most| engine.store.checkpoints.entries(queue, offset, most))?;
            is_partial = expiry.is_partial();
            has_expired = engine.lock().expire(expiry, circumstances.now);
        }
        let in_new_segment = self.collector.wants_roll(&engine.store.checkpoints, circumstances);
        self.is_behind = is_partial && has_expired;
        self.owed = (has_expired || in_new_segment).then_some(Order { in_new_segment, snapshot: true });
        Ok(())
    }
}

fn save(engine: &Engine, mut snapshot: Snapshot) -> Result<(), StoreError> {
    engine.store.syncer.sync(snapshot.point.position)?;
    engine.store.checkpoints.save(&mut snapshot)?;
    let mut broker = engine.lock();
    broker.snapshot_saved(&snapshot);
    broker.core.saved = snapshot.point;
    Ok(())
}
