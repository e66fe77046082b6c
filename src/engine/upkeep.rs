//! The thread that saves checkpoints, and syncs the log when acknowledgements do not.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use apogee_store::{LogPoint, StoreError, Syncer};

use super::Engine;

/// With `--flush async`, also about the most that a power cut loses.
const ROUND: Duration = Duration::from_millis(200);

/// These two bound what a restart replays.
const CHECKPOINT_BYTES: u64 = 256 << 20;
const CHECKPOINT_AGE: Duration = Duration::from_secs(10);

/// Runs until `stop`'s sender is dropped, and ends with a checkpoint.
pub fn run(
    engine: &Engine,
    syncer: &Syncer,
    mut saved: LogPoint,
    stop: &Receiver<()>,
) -> Result<(), StoreError> {
    let mut saved_at = Instant::now();
    loop {
        let stopping = stop.recv_timeout(ROUND) != Err(RecvTimeoutError::Timeout);
        let written = syncer.written();
        syncer.sync(written)?;
        let unsaved = written - saved.position;
        let is_large = unsaved >= CHECKPOINT_BYTES || engine.lock().wants_checkpoint();
        if stopping || is_large || unsaved > 0 && saved_at.elapsed() >= CHECKPOINT_AGE {
            let Some(point) = checkpoint(engine, syncer)? else { return Ok(()) };
            (saved, saved_at) = (point, Instant::now());
        }
        if stopping {
            return Ok(());
        }
    }
}

/// Gives `None` if the store has failed.
fn checkpoint(engine: &Engine, syncer: &Syncer) -> Result<Option<LogPoint>, StoreError> {
    let (order, delivery) = mpsc::channel();
    let mut core = engine.core.lock();
    core.snapshot_order = Some(order).filter(|_| core.failure.is_none());
    drop(core);
    engine.work.notify_one();
    let Ok((point, snapshot)) = delivery.recv() else { return Ok(None) };

    syncer.sync(point.position)?;
    engine.checkpoints.save(point, &snapshot)?;
    engine.lock().snapshot_saved(&snapshot);
    Ok(Some(point))
}
