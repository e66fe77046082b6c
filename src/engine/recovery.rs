//! From what is on disk to a broker that is as it was.

use std::sync::Arc;

use apogee_broker::{Broker, Losses};
use apogee_store::disk::{Claim, Reserve};
use apogee_store::{
    Checkpoints, Content, Disk, EntryIndex, Intake, Lineage, Log, LogOptions, LogPoint, LogReader, Millis,
    Record, Replayed, Segments, StoreError, StoreId, Syncer,
};

use super::Setup;
use crate::config::Flush;

/// The parts of an open store that outlast an engine.
#[derive(Clone)]
pub struct Store {
    pub reserve: Arc<Reserve>,
    pub segments: Arc<Segments>,
    pub checkpoints: Arc<Checkpoints>,
    pub syncer: Arc<Syncer>,
    pub reader: Arc<LogReader>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Replay {
    All,
    /// A replica does not know which of its later entries were committed.
    ToCheckpoint,
}

pub struct Recovered {
    pub store: Store,
    pub broker: Broker,
    pub log: Log,
    /// Of the latest checkpoint.
    pub saved: LogPoint,
    /// With [`Replay::ToCheckpoint`], of the whole log.
    pub lineage: Lineage,
}

pub fn recover(disk: Arc<dyn Disk>, setup: &Setup, extent: Replay) -> anyhow::Result<Recovered> {
    let id = StoreId::establish(&*disk)?;
    let reserve = Reserve::open(disk)?;
    Intake::finish_installing(&*reserve.disk(Claim::Checkpoint), id)?;
    let segments = Segments::open(reserve.disk(Claim::Log), id)?;
    let (checkpoints, checkpoint) = Checkpoints::open(reserve.disk(Claim::Checkpoint), segments.clone())?;
    let (from, until) =
        (checkpoint.replay_from(), (extent == Replay::ToCheckpoint).then_some(checkpoint.base.point));
    let mut replayer = Replayer {
        lineage: checkpoint.base.lineage.clone(),
        broker: Broker::restore(setup.settings.clone(), checkpoint)?,
        checkpoints: &checkpoints,
        now: (setup.clock)(),
    };
    let options = LogOptions {
        segment_bytes: setup.sizes.segment,
        tail_bytes: setup.sizes.tail as usize,
        direct_io: setup.flush == Flush::Sync,
    };
    let (log, saved, losses) = replayer.replay(segments.clone(), options, from, until)?;
    if let lost @ 1.. = losses.messages.iter().map(|(_, _, offsets)| offsets.end - offsets.start).sum::<u64>()
    {
        tracing::warn!("{lost} offsets have had no message since a repair");
    }
    let Replayer { broker, lineage, .. } = replayer;
    let (syncer, reader, checkpoints) = (log.syncer(), log.reader(), Arc::new(checkpoints));
    Ok(Recovered {
        store: Store { reserve, segments, checkpoints, syncer, reader },
        broker,
        log,
        saved,
        lineage,
    })
}

pub struct Replayer<'a> {
    pub broker: Broker,
    pub checkpoints: &'a Checkpoints,
    pub lineage: Lineage,
    pub now: Millis,
}

impl Replayer<'_> {
    /// Replays the log from `from`, which is its start if the indexes are being rebuilt. What comes after
    /// `until` only adds to the lineage. Gives the point of the latest checkpoint too.
    pub fn replay(
        &mut self,
        segments: Arc<Segments>,
        options: LogOptions,
        from: LogPoint,
        until: Option<LogPoint>,
    ) -> anyhow::Result<(Log, LogPoint, Losses)> {
        let is_rebuild = from == LogPoint::default();
        let (mut is_past, mut index) = (Some(from) == until, EntryIndex(0));
        let log = Log::open(segments, options, from, |replayed| {
            match replayed {
                Replayed::Entry(its_index, origin) if is_past => {
                    index = its_index;
                    self.lineage.note_term(index, origin.term);
                }
                Replayed::Record(Record { content: Content::Members(members), .. }) if is_past => {
                    self.lineage.note_members(index, members);
                }
                _ if is_past => {}
                Replayed::Reached(point) => {
                    is_past = Some(point) == until;
                    self.broker.replay(replayed)?;
                    // A log of any length must fit in memory.
                    if is_rebuild && self.broker.checkpoint_urgency() > 0 {
                        self.save(point)?;
                    }
                }
                _ => self.broker.replay(replayed)?,
            }
            anyhow::Ok(())
        })?;
        anyhow::ensure!(
            is_past || until.is_none(),
            "the log ends before its checkpoint; run `apogee store verify`"
        );
        let (losses, end) = (self.broker.finish_rebuild(), until.unwrap_or(log.end()));
        if is_rebuild && end != from {
            self.save(end)?;
            tracing::info!("rebuilt the indexes from the log");
            return Ok((log, end, losses));
        }
        Ok((log, from, losses))
    }

    pub fn save(&mut self, point: LogPoint) -> Result<(), StoreError> {
        let catalog = self.broker.snapshot_catalog();
        let mut snapshot = self.broker.snapshot(catalog, point, self.now);
        snapshot.lineage = self.lineage.clone();
        snapshot.lineage.truncate(point.index);
        self.checkpoints.save(&mut snapshot).map(|()| self.broker.snapshot_saved(&snapshot))
    }
}
