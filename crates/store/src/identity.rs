//! The file that marks a directory as a store: `apogee-store <format version> <id> <CRC-32 of the id>`.

use crate::disk::{self, Access, Disk};
use crate::log::Extent;
use crate::{Damage, LogPoint, StoreError};

/// Covers every layout in the directory, the broker's facts and checkpointed state included.
pub(crate) const FORMAT_VERSION: u8 = 1;

const NAME: &str = "FORMAT";
const MARK: &str = "apogee-store";

/// Random, and bound into each entry and record. Clients never see it, so no message body can pass for
/// either, and nor can a file from another store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StoreId(pub(crate) u64);

impl StoreId {
    /// Reads the store's id, or makes a store of a directory that holds none.
    pub fn establish(disk: &dyn Disk) -> Result<Self, StoreError> {
        if let Some(store) = Self::read(disk)? {
            return Ok(store);
        }
        // The log comes first, so that a store without one is known to have lost it.
        let first = Extent::open(LogPoint::default()).name();
        let created = disk.open(&first, Access::Create).and_then(|_| disk.sync_directory());
        created.map_err(StoreError::io("create", || disk.path(&first)))?;
        let store = Self(fastrand::u64(..));
        store.write(disk).map(|()| store)
    }

    /// `None` for a directory that holds no store. This changes nothing.
    pub(crate) fn read(disk: &dyn Disk) -> Result<Option<Self>, StoreError> {
        let path = || disk.path(NAME);
        let damaged = |problem| StoreError::Damaged(Damage { path: path(), position: None, problem });
        let names = disk.list().map_err(StoreError::io("list", || disk.path("")))?;
        let mut has_log = false;
        for name in names.iter().filter(|name| Extent::parse(name).is_some()) {
            let size = disk.open(name, Access::Existing).and_then(|file| file.size());
            has_log = size.map_err(StoreError::io("open", || disk.path(name)))? > 0;
            if has_log {
                break;
            }
        }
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
