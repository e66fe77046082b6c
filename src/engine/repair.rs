//! Making a damaged store fit to run again.

use std::path::PathBuf;

use apogee_broker::{Broker, Losses};
use apogee_store::{Inspection, LogOptions, Mended, Millis};

use super::recovery::Replayer;

pub struct Repair {
    pub set_aside: Vec<PathBuf>,
    pub losses: Losses,
}

pub fn repair(inspection: &mut Inspection, now: Millis) -> anyhow::Result<Repair> {
    // Only the old index knows of these, and it is about to go.
    let shelved = inspection.unreadable_shelved()?;
    let Mended { segments, checkpoints, checkpoint, set_aside } = inspection.mend()?;
    let from = checkpoint.replay_from();
    let lineage = checkpoint.base.lineage.clone();
    let mut broker = Broker::restore(Default::default(), checkpoint)?;
    broker.expect_holds(shelved);
    let mut replayer = Replayer { broker, checkpoints: &checkpoints, lineage, now };
    let (log, _, mut losses) = replayer.replay(segments, LogOptions::default(), from, None)?;
    if log.end() != from {
        checkpoints.file_base()?;
    }
    losses.holds.retain(|hold| inspection.is_unreadable(hold.position));
    Ok(Repair { set_aside, losses })
}
