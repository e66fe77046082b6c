//! The file that marks a directory as a store: `apogee-store <format version> <id>`.

use std::io;

use crate::disk::{Access, Disk};
use crate::{StoreError, log};

/// Covers every layout in the directory, the broker's facts and checkpointed state included.
pub(crate) const FORMAT_VERSION: u8 = 1;

const NAME: &str = "FORMAT";
const DRAFT_NAME: &str = "FORMAT.new";
const MARK: &str = "apogee-store";

/// Random, and repeated in each entry. Clients never see it, so no message body can pass for an
/// entry, and nor can a file from another store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StoreId(pub(crate) u64);

impl StoreId {
    /// Reads the store's id, or makes a store of a directory that holds none.
    pub fn establish(disk: &dyn Disk) -> Result<Self, StoreError> {
        let names = disk.list().map_err(StoreError::io("list", || disk.path("")))?;
        let refuse = |problem: &str| StoreError::Format { path: disk.path(NAME), problem: problem.into() };
        if !names.iter().any(|name| name == NAME) {
            if names.iter().any(|name| log::is_segment(name)) {
                return Err(refuse("is missing from a directory that holds a log; restore it from a copy"));
            }
            return Self::create(disk).map_err(StoreError::io("create", || disk.path(NAME)));
        }
        let text = Self::read(disk).map_err(StoreError::io("read", || disk.path(NAME)))?;
        let foreign = || refuse("was not written by Apogee; choose another data directory");
        match text.split_whitespace().collect::<Vec<_>>()[..] {
            [MARK, version, id] if version.parse() == Ok(FORMAT_VERSION) => {
                u64::from_str_radix(id, 16).map(Self).map_err(|_| foreign())
            }
            [MARK, version, ..] => Err(refuse(&format!(
                "names format {version:?}, but this release reads format {FORMAT_VERSION}; run a newer Apogee"
            ))),
            _ => Err(foreign()),
        }
    }

    fn read(disk: &dyn Disk) -> io::Result<String> {
        let file = disk.open(NAME, Access::Existing)?;
        let mut bytes = vec![0; file.size()?.min(256) as usize];
        file.read_at(&mut bytes, 0)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn create(disk: &dyn Disk) -> io::Result<Self> {
        let id = fastrand::u64(..);
        let file = disk.open(DRAFT_NAME, Access::Create)?;
        file.set_size(0)?;
        file.write_at(format!("{MARK} {FORMAT_VERSION} {id:016x}\n").as_bytes(), 0)?;
        file.sync()?;
        disk.rename(DRAFT_NAME, NAME)?;
        disk.sync_directory()?;
        Ok(Self(id))
    }
}
