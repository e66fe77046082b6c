//! Making a damaged store fit to run again.

use std::path::PathBuf;

use apogee_broker::{Broker, Losses};
use apogee_store::{Inspection, LogOptions, Mended, Millis};

use super::recovery;

pub struct Repair {
    pub set_aside: Vec<PathBuf>,
    pub losses: Losses,
}

pub fn repair(inspection: &mut Inspection, now: Millis) -> anyhow::Result<Repair> {
    // Only the old index knows of these, and it is about to go.
    let shelved = inspection.unreadable_shelved()?;
    let Mended { segments, checkpoints, checkpoint, set_aside } = inspection.mend()?;
    let from = checkpoint.replay_from();
    let mut broker = Broker::restore(Default::default(), checkpoint)?;
    broker.expect_holds(shelved);
    let (log, _, mut losses) =
        recovery::replay(&mut broker, segments, &checkpoints, LogOptions::default(), from, now)?;
    if log.end() != from {
        checkpoints.file_base()?;
    }
    losses.holds.retain(|hold| inspection.is_unreadable(hold.position));
    Ok(Repair { set_aside, losses })
}
