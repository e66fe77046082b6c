//! From what is on disk to a broker that is as it was.

use std::sync::Arc;

use apogee_broker::{Broker, Losses};
use apogee_store::{Checkpoints, Log, LogOptions, LogPoint, Millis, Replayed, Segments, StoreError};

/// Replays the log from `from`, which is its start if the indexes are being rebuilt. Gives the point
/// of the latest checkpoint too.
pub fn replay(
    broker: &mut Broker,
    segments: Arc<Segments>,
    checkpoints: &Checkpoints,
    options: LogOptions,
    from: LogPoint,
    now: Millis,
) -> anyhow::Result<(Log, LogPoint, Losses)> {
    let is_rebuild = from == LogPoint::default();
    let log = Log::open(segments, options, from, |replayed| {
        let reached = if let Replayed::Reached(point) = replayed { Some(point) } else { None };
        broker.replay(replayed)?;
        // A log of any length must fit in memory.
        if let Some(point) = reached.filter(|_| is_rebuild && broker.checkpoint_urgency() > 0) {
            save(broker, checkpoints, point, now)?;
        }
        anyhow::Ok(())
    })?;
    let (losses, end) = (broker.finish_rebuild(), log.end());
    if is_rebuild && end != from {
        save(broker, checkpoints, end, now)?;
        tracing::info!("rebuilt the indexes from the log");
        return Ok((log, end, losses));
    }
    Ok((log, from, losses))
}

fn save(
    broker: &mut Broker,
    checkpoints: &Checkpoints,
    point: LogPoint,
    now: Millis,
) -> Result<(), StoreError> {
    let catalog = broker.snapshot_catalog();
    let mut snapshot = broker.snapshot(catalog, point, now);
    checkpoints.save(&mut snapshot).map(|()| broker.snapshot_saved(&snapshot))
}
