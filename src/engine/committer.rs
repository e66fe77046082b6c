//! The log thread. One write and one sync commit all that was staged during the previous ones, so
//! batches grow with the load and nothing ever waits for one to fill.

use apogee_broker::commit::CatalogSnapshot;
use apogee_store::{Appended, Batch, EntryKind, Log, Origin, Position, StoreError};
use tokio::sync::OwnedSemaphorePermit;

use super::{Core, Engine, Ticket};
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
    Written(Closed, Appended),
}

struct Closed {
    ticket: Ticket,
    in_new_segment: bool,
    catalog: Option<CatalogSnapshot>,
    _admission: Option<OwnedSemaphorePermit>,
}

impl Committer {
    pub(super) fn new(log: Log, flush: Flush) -> Self {
        Self { measured_at: log.end().position, log, flush, batch: Batch::default(), stage: Stage::Idle }
    }

    pub(super) fn run(mut self, engine: &Engine) -> Result<(), StoreError> {
        loop {
            let mut core = engine.core.lock();
            engine.work.wait_while(&mut core, |core| {
                !(self.has_work(engine, core) || core.stopping || core.failure.is_some())
            });
            if core.failure.is_some() || !self.has_work(engine, &core) {
                return Ok(());
            }
            let closed = self.close(&mut core);
            drop(core);
            let appended = self.write(engine, &closed)?;
            self.finish(engine, closed, appended);
        }
    }

    /// Does one of the three parts of a commit, between which requests can come, and says whether
    /// there was any to do.
    pub fn step(&mut self, engine: &Engine) -> Result<bool, StoreError> {
        match std::mem::replace(&mut self.stage, Stage::Idle) {
            Stage::Idle => {
                let mut core = engine.core.lock();
                if !self.has_work(engine, &core) {
                    return Ok(false);
                }
                self.stage = Stage::Closed(self.close(&mut core));
            }
            Stage::Closed(closed) => {
                let appended = self.write(engine, &closed)?;
                self.stage = Stage::Written(closed, appended);
            }
            Stage::Written(closed, appended) => self.finish(engine, closed, appended),
        }
        Ok(true)
    }

    fn has_work(&self, engine: &Engine, core: &Core) -> bool {
        let is_ahead = || core.checkpoint_urgency(self.log.end().position, &engine.sizes) >= MOST_UNSAVED;
        core.order.is_some() || core.broker.has_staged() && (core.stopping || !is_ahead())
    }

    fn close(&mut self, core: &mut Core) -> Closed {
        core.broker.close_batch(&mut self.batch);
        let (ticket, order) = (std::mem::take(&mut core.open), core.order.take().unwrap_or_default());
        core.closed = Some(ticket.clone());
        core.ends_in_records = !self.batch.is_empty();
        let catalog = order.snapshot.then(|| core.broker.snapshot_catalog());
        Closed { ticket, in_new_segment: order.in_new_segment, catalog, _admission: core.admitted.take() }
    }

    fn write(&mut self, engine: &Engine, closed: &Closed) -> Result<Appended, StoreError> {
        if closed.in_new_segment {
            self.log.roll()?;
        }
        let kind = if self.batch.is_empty() { EntryKind::Blank } else { EntryKind::Batch };
        let appended =
            self.log.append(kind, Origin { time: engine.now(), ..Origin::default() }, &mut self.batch)?;
        let end = appended.entry.end().position;
        if self.flush == Flush::Sync {
            engine.syncer.sync(end)?;
        }
        if engine.reserve.was_drawn() || end - self.measured_at >= engine.sizes.reserve / 16 {
            engine.measure_space()?;
            self.measured_at = end;
        }
        Ok(appended)
    }

    fn finish(&mut self, engine: &Engine, closed: Closed, Appended { entry, positions }: Appended) {
        let mut broker = engine.lock();
        broker.apply(&entry);
        broker.core.closed = None;
        if let Some(catalog) = closed.catalog {
            broker.core.snapshot = Some(broker.snapshot(catalog, entry.end(), entry.origin().time));
            engine.chores.notify_all();
        }
        drop(broker);
        closed.ticket.keep(positions);
    }
}
