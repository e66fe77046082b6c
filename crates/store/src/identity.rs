//! The file that marks a directory as a store: `apogee-store <format version> <id> <CRC-32 of the id>`.

use crate::disk::{self, Access, Disk};
use crate::log::Extent;
use crate::{Damage, LogPoint, StoreError};

/// Covers every layout in the directory, the broker's facts and checkpointed state included.
pub const FORMAT_VERSION: u8 = 1;

const NAME: &str = "FORMAT";
const MARK: &str = "apogee-store";

/// Random, and bound into each entry and record. Clients never see it, so no message body can pass for
/// either, and nor can a file from another store. Replicas share one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct StoreId(pub(crate) u64);

impl StoreId {
    /// Reads the store's id, or makes a store of a directory that holds none.
    pub fn establish(disk: &dyn Disk) -> Result<Self, StoreError> {
        match Self::read(disk)? {
            Some(store) => Ok(store),
            None => Self(fastrand::u64(..)).adopt(disk),
        }
    }

    /// Makes this store of a directory that has no entries.
    pub fn adopt(self, disk: &dyn Disk) -> Result<Self, StoreError> {
        // The log comes first, so that a store without one is known to have lost it.
        let first = Extent::open(LogPoint::default()).name();
        let created = disk.open(&first, Access::Create).and_then(|_| disk.sync_directory());
        created.map_err(StoreError::io("create", || disk.path(&first)))?;
        self.write(disk).map(|()| self)
    }

    /// Whether the directory holds a store in which something has been written.
    pub fn is_in_use(disk: &dyn Disk) -> Result<bool, StoreError> {
        Ok(Self::read(disk)?.is_some() && has_log(disk)?)
    }

    /// Tells stores apart, and is too short to give the id away.
    pub fn fingerprint(self) -> u32 {
        xxhash_rust::xxh3::xxh3_64(&self.0.to_le_bytes()) as u32
    }

    /// `None` for a directory that holds no store. This changes nothing.
    pub(crate) fn read(disk: &dyn Disk) -> Result<Option<Self>, StoreError> {
        let path = || disk.path(NAME);
        let damaged = |problem| StoreError::Damaged(Damage { path: path(), position: None, problem });
        let (names, has_log) =
            (disk.list().map_err(StoreError::io("list", || disk.path("")))?, has_log(disk)?);
        if !names.iter().any(|name| name == NAME) {
            return if has_log { Err(damaged("the file is missing")) } else { Ok(None) };
        }

        let bytes = disk::read(disk, NAME).map_err(StoreError::io("read", path))?;
        let text = String::from_utf8_lossy(&bytes);
        let words: Vec<_> = text.split_whitespace().collect();
        if let [MARK, version, ..] = words[..]
            && let Ok(version) = version.parse::<u32>()
            && version > FORMAT_VERSION.into()
        {
            let problem = format!(
                "names format {version}, but this release reads format {FORMAT_VERSION}; run a newer Apogee"
            );
            return Err(StoreError::Format { path: path(), problem });
        }
        let store = words.get(2).and_then(|id| u64::from_str_radix(id, 16).ok()).map(Self);
        match store.filter(|store| store.text().split_whitespace().eq(words)) {
            Some(store) => Ok(Some(store)),
            None if has_log => Err(damaged("the file fails its checksum")),
            None => {
                let problem = "was not written by Apogee; choose another data directory".into();
                Err(StoreError::Format { path: path(), problem })
            }
        }
    }

    fn text(self) -> String {
        format!("{MARK} {FORMAT_VERSION} {:016x} {:08x}\n", self.0, crc32fast::hash(&self.0.to_le_bytes()))
    }

    pub(crate) fn write(self, disk: &dyn Disk) -> Result<(), StoreError> {
        disk::replace(disk, NAME, self.text().as_bytes()).map_err(StoreError::io("write", || disk.path(NAME)))
    }
}

fn has_log(disk: &dyn Disk) -> Result<bool, StoreError> {
    let names = disk.list().map_err(StoreError::io("list", || disk.path("")))?;
    for name in names.iter().filter(|name| Extent::parse(name).is_some()) {
        let size = disk.open(name, Access::Existing).and_then(|file| file.size());
        if size.map_err(StoreError::io("open", || disk.path(name)))? > 0 {
            return Ok(true);
        }
    }
    Ok(false)
}
