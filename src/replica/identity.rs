//! The file that makes a data directory a replica's.

use anyhow::{Context, bail, ensure};
use apogee_store::{Disk, StoreError, StoreId, disk};
use serde::{Deserialize, Serialize};

use super::types::{Ballot, NodeId, Number};

const NAME: &str = "replica";
pub const WIPE: &str = "empty its data directory and start it again, and it copies the data from the others";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Identity {
    pub node: NodeId,
    /// Until it has one, the node has neither voted nor stored anything as a replica.
    pub cluster: Option<Cluster>,
    pub vote: Option<Ballot>,
    /// Why it must not run again.
    pub damage: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cluster {
    /// Apart from the store's id, since a store that is detached can found another cluster.
    pub id: u64,
    pub store: StoreId,
}

impl Identity {
    /// The directory's own, or else a new one.
    pub fn establish(disk: &dyn Disk, number: Number) -> anyhow::Result<Self> {
        // This refuses a newer format before anything is written.
        StoreId::is_in_use(disk)?;
        let Some(identity) = Self::read(disk)? else {
            let node = NodeId { number, incarnation: fastrand::u64(1..) };
            let identity = Self { node, cluster: None, vote: None, damage: None };
            return Ok(identity.write(disk).map(|()| identity)?);
        };
        let (directory, owner) = (disk.path(""), identity.node.number);
        ensure!(
            owner == number,
            "{} is the data directory of node {owner}; pass --node-id {owner}, or another --data-dir",
            directory.display()
        );
        if let Some(damage) = identity.damage {
            bail!("this replica is damaged ({damage}); {WIPE}");
        }
        Ok(identity)
    }

    fn read(disk: &dyn Disk) -> anyhow::Result<Option<Self>> {
        let bytes = match disk::read(disk, NAME) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(StoreError::io("read", || disk.path(NAME)))?,
        };
        let whole =
            bytes.split_last_chunk().filter(|(bytes, sum)| crc32fast::hash(bytes).to_le_bytes() == **sum);
        let identity = whole.and_then(|(bytes, _)| postcard::from_bytes(bytes).ok());
        identity
            .map(Some)
            .with_context(|| format!("{} fails its checksum; {WIPE}", disk.path(NAME).display()))
    }

    pub fn write(&self, disk: &dyn Disk) -> Result<(), StoreError> {
        let mut bytes = postcard::to_stdvec(self).expect("it is in memory");
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        disk::replace(disk, NAME, &bytes).map_err(StoreError::io("write", || disk.path(NAME)))
    }
}

/// The node whose directory this is, if it is in a cluster. Nothing but that node may write to it.
pub fn owner(disk: &dyn Disk) -> anyhow::Result<Option<Number>> {
    Ok(Identity::read(disk)?.filter(|it| it.cluster.is_some()).map(|it| it.node.number))
}

/// Makes the directory a single node's, with all that its log has.
pub fn detach(disk: &dyn Disk) -> Result<(), StoreError> {
    disk.remove(NAME)
        .and_then(|()| disk.sync_directory())
        .map_err(StoreError::io("remove", || disk.path(NAME)))
}
