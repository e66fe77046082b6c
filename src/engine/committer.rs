//! The log thread. One write and one sync commit all that was staged during the previous ones, so
//! batches grow with the load and nothing ever waits for one to fill.

use apogee_broker::commit::CatalogSnapshot;
use apogee_store::{Batch, EntryKind, Log, Millis, Origin, Position, Sealed, Snapshot, StoreError};
use tokio::sync::OwnedSemaphorePermit;

use super::{Core, Engine, Sizes, Ticket};
use crate::config::Flush;

/// With this many checkpoints' worth unsaved, commits wait. So a slow checkpoint cannot let memory or
/// the time of a restart grow without bound.
const MOST_UNSAVED: u64 = 4;

/// What upkeep asks of the next entry, which is then written even if it is blank.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Order {
    pub in_new_segment: bool,
    pub snapshot: bool,
}

pub struct Committer {
    log: Log,
    flush: Flush,
    batch: Batch,
    stage: Stage,
    measured_at: Position,
}

enum Stage {
    Idle,
    Closed(Closed),
    Written(Closed, Sealed),
}

/// A batch on its way to being committed.
pub struct Closed {
    ticket: Ticket,
    pub in_new_segment: bool,
    catalog: Option<CatalogSnapshot>,
    _admission: Option<OwnedSemaphorePermit>,
}

impl Core {
    pub(super) fn is_far_ahead(&self, sizes: &Sizes) -> bool {
        self.checkpoint_urgency(sizes) >= MOST_UNSAVED
    }

    pub(super) fn has_work(&self, sizes: &Sizes) -> bool {
        self.order.is_some() || self.broker.has_staged() && (self.stopping || !self.is_far_ahead(sizes))
    }

    /// Moves all that is staged into `batch`. The last batch must have been finished.
    pub(super) fn close(&mut self, batch: &mut Batch) -> Closed {
        self.broker.close_batch(batch);
        let (ticket, order) = (std::mem::take(&mut self.open), self.order.take().unwrap_or_default());
        self.closed = Some(ticket.clone());
        self.ends_in_records = !batch.is_empty();
        let catalog = order.snapshot.then(|| self.broker.snapshot_catalog());
        Closed { ticket, in_new_segment: order.in_new_segment, catalog, _admission: self.admitted.take() }
    }

    /// The catalog must be as of the last entry that was applied.
    pub(super) fn take_snapshot(&mut self, catalog: CatalogSnapshot, now: Millis) {
        let snapshot = self.broker.snapshot(catalog, self.applied, now);
        self.snapshot = Some(Snapshot { lineage: self.lineage.clone(), ..snapshot });
    }
}

impl Engine {
    /// The batch is committed, as this entry.
    pub fn finish(&self, closed: Closed, Sealed { entry, positions }: Sealed) {
        let mut broker = self.lock();
        broker.apply(&entry);
        (broker.core.closed, broker.core.applied) = (None, entry.end());
        if let Some(catalog) = closed.catalog {
            broker.core.take_snapshot(catalog, entry.origin().time);
            self.wake_upkeep();
        }
        drop(broker);
        closed.ticket.keep(positions);
    }

    /// Whether so much has been written since `measured_at` that the free space should be measured again.
    pub fn should_measure(&self, measured_at: &mut Position) -> bool {
        let end = self.store.syncer.written();
        let is_due = self.store.reserve.was_drawn() || end - *measured_at >= self.sizes.reserve / 16;
        *measured_at = if is_due { end } else { *measured_at };
        is_due
    }
}

impl Committer {
    pub(super) fn new(log: Log, flush: Flush) -> Self {
        Self { measured_at: log.end().position, log, flush, batch: Batch::default(), stage: Stage::Idle }
    }

    pub(super) fn run(mut self, engine: &Engine) -> Result<(), StoreError> {
        loop {
            let mut core = engine.core.lock();
            engine.work.wait_while(&mut core, |core| {
                !(core.has_work(&engine.sizes) || core.stopping || core.failure.is_some())
            });
            if core.failure.is_some() || !core.has_work(&engine.sizes) {
                return Ok(());
            }
            let closed = core.close(&mut self.batch);
            drop(core);
            let sealed = self.write(engine, &closed)?;
            engine.finish(closed, sealed);
        }
    }

    /// Does one of the three parts of a commit, between which requests can come, and says whether
    /// there was any to do.
    pub fn step(&mut self, engine: &Engine) -> Result<bool, StoreError> {
        match std::mem::replace(&mut self.stage, Stage::Idle) {
            Stage::Idle => {
                let mut core = engine.core.lock();
                if !core.has_work(&engine.sizes) {
                    return Ok(false);
                }
                self.stage = Stage::Closed(core.close(&mut self.batch));
            }
            Stage::Closed(closed) => {
                let sealed = self.write(engine, &closed)?;
                self.stage = Stage::Written(closed, sealed);
            }
            Stage::Written(closed, sealed) => engine.finish(closed, sealed),
        }
        Ok(true)
    }

    fn write(&mut self, engine: &Engine, closed: &Closed) -> Result<Sealed, StoreError> {
        if closed.in_new_segment {
            self.log.roll()?;
        }
        let kind = if self.batch.is_empty() { EntryKind::Blank } else { EntryKind::Batch };
        let sealed =
            self.log.append(kind, Origin { time: engine.now(), ..Origin::default() }, &mut self.batch)?;
        if self.flush == Flush::Sync {
            engine.store.syncer.sync(sealed.entry.end().position)?;
        }
        if engine.should_measure(&mut self.measured_at) {
            engine.measure_space()?;
        }
        Ok(sealed)
    }
}
