//! What cannot be worked out again once retention has thinned the log.
//!
//! Every checkpoint holds one. Before any file is thinned, the latest is also copied to a file of its
//! own, so that the base and the log are all that a rebuild or a new replica needs.

use std::error::Error;
use std::io;

use serde::{Deserialize, Serialize};

use crate::disk::{self, Disk};
use crate::index::QueueSummary;
use crate::{Damage, Hold, Lineage, LogPoint, Millis, Position, QueueKey, StoreError, StoreId};

pub(crate) const NAME: &str = "base";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Base {
    /// The rest reflects everything before this point, and nothing after.
    pub point: LogPoint,
    /// Sorted.
    pub queues: Vec<(QueueKey, QueueSummary)>,
    pub settled: Settled,
    pub lineage: Lineage,
    /// In the broker's own encoding. Empty in a store that has none yet.
    #[serde(skip)]
    pub state: Vec<u8>,
}

/// Timers that are known to have ended, without a list of them.
///
/// Thinning may remove the record that ended a hold and leave the held one. This keeps a rebuild from
/// firing it again. Each step says that all holds before a position and due before a time have ended.
/// There is one step unless the clock has been set back.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Settled(Vec<(Position, Millis)>);

impl Settled {
    pub(super) fn add(&mut self, before: Position, due_before: Millis) {
        self.0.retain(|&(_, due)| due > due_before);
        self.0.push((before, due_before));
    }

    pub fn covers(&self, hold: Hold) -> bool {
        self.0.iter().any(|&(before, due_before)| hold.position < before && hold.due < due_before)
    }
}

impl Base {
    pub(crate) fn is_blank(&self) -> bool {
        self.state.is_empty() && self.queues.is_empty()
    }

    pub fn encode(&self, store: StoreId) -> Vec<u8> {
        let mut bytes = postcard::to_stdvec(&(store.0, self)).expect("it always serialises into memory");
        bytes.extend_from_slice(&self.state);
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8], store: StoreId) -> Result<Self, Box<dyn Error>> {
        let whole =
            bytes.split_last_chunk().filter(|(bytes, sum)| crc32fast::hash(bytes).to_le_bytes() == **sum);
        match postcard::take_from_bytes::<(u64, Self)>(whole.ok_or("its base fails its checksum")?.0)? {
            ((id, base), state) if id == store.0 => Ok(Self { state: state.to_vec(), ..base }),
            _ => Err("it belongs to another store".into()),
        }
    }

    pub(crate) fn write(&self, disk: &dyn Disk, store: StoreId) -> Result<(), StoreError> {
        disk::replace(disk, NAME, &self.encode(store)).map_err(StoreError::io("write", || disk.path(NAME)))
    }

    /// The file's base. A log that has been thinned up to `thinned` needs one.
    pub(crate) fn read(disk: &dyn Disk, store: StoreId, thinned: Position) -> Result<Self, StoreError> {
        let base = match disk::read(disk, NAME) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && thinned == Position(0) => {
                Self::default()
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(Self::damaged(disk, "the file is missing"))?
            }
            bytes => Self::decode(&bytes.map_err(StoreError::io("read", || disk.path(NAME)))?, store)
                .map_err(|_| Self::damaged(disk, "the file fails its checksum"))?,
        };
        if base.point.position < thinned {
            return Err(Self::damaged(disk, "the file is older than the log, or a repair did not finish"));
        }
        Ok(base)
    }

    fn damaged(disk: &dyn Disk, problem: &'static str) -> StoreError {
        StoreError::Damaged(Damage { path: disk.path(NAME), position: None, problem })
    }
}
