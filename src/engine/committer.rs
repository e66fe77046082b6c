//! The log thread. One write and one sync commit all that was staged during the previous ones, so
//! batches grow with the load and nothing ever waits for one to fill.

use std::sync::mpsc;

use apogee_store::{Appended, Batch, EntryKind, Log, LogPoint, Origin, Snapshot, StoreError};

use super::{Engine, now};
use crate::config::Flush;

pub type SnapshotOrder = mpsc::Sender<(LogPoint, Snapshot)>;

pub fn run(engine: &Engine, mut log: Log, flush: Flush) -> Result<(), StoreError> {
    let (syncer, mut batch) = (log.syncer(), Batch::default());
    loop {
        let mut core = engine.core.lock();
        engine.work.wait_while(&mut core, |core| {
            !(core.broker.has_staged()
                || core.snapshot_order.is_some()
                || core.stopping
                || core.failure.is_some())
        });
        if core.failure.is_some() || core.stopping && !core.broker.has_staged() {
            return Ok(());
        }
        core.broker.close_batch(&mut batch);
        let ticket = std::mem::take(&mut core.open);
        core.closed = Some(ticket.clone());
        let snapshot = core.snapshot_order.take().map(|order| (order, core.broker.snapshot_catalog()));
        drop(core);

        let kind = if batch.is_empty() { EntryKind::Blank } else { EntryKind::Batch };
        let Appended { entry, positions } =
            log.append(kind, Origin { time: now(), ..Origin::default() }, &mut batch)?;
        if flush == Flush::Sync {
            syncer.sync(entry.end().position)?;
        }

        let mut broker = engine.lock();
        broker.apply(&entry);
        broker.core.closed = None;
        if let Some((order, catalog)) = snapshot {
            order.send((entry.end(), broker.snapshot(catalog))).expect("upkeep waits for what it ordered");
        }
        drop(broker);
        ticket.keep(positions);
    }
}
