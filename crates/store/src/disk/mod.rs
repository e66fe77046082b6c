//! The little that the store asks of a file system: one flat directory of files.

mod image;
mod memory;
mod os;
mod reserve;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

pub use memory::{Fault, Lie, MemoryDisk};
pub use os::OsDisk;
pub(crate) use reserve::is_full;
pub use reserve::{Claim, Reserve};

/// Direct writes are aligned to this, in the file and in memory.
pub const BLOCK_BYTES: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Existing,
    /// Creates the file if it is missing.
    Create,
    /// An existing file, bypassing the page cache where the file system can.
    Direct,
}

/// Of the whole file system, in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Space {
    pub free: u64,
    pub capacity: u64,
}

pub trait Disk: Send + Sync {
    fn list(&self) -> io::Result<Vec<String>>;
    fn open(&self, name: &str, access: Access) -> io::Result<Arc<dyn File>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes creations, renames and removals durable.
    fn sync_directory(&self) -> io::Result<()>;
    fn space(&self) -> io::Result<Space>;
    /// Lets some time pass, in which the disk may get room.
    fn pause(&self);
    /// What to call a file in a message.
    fn path(&self, name: &str) -> PathBuf;
}

pub trait File: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn set_size(&self, bytes: u64) -> io::Result<()>;
    /// Grows the file to `bytes`, with blocks set aside for all of it.
    fn allocate(&self, bytes: u64) -> io::Result<()>;
    /// Fills all of `buffer`.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    /// Fills all of `buffer` if that needs no waiting for the device, and says whether it did.
    fn read_cached_at(&self, buffer: &mut [u8], offset: u64) -> bool;
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// Makes every write so far durable, and the file's size too.
    fn sync(&self) -> io::Result<()>;
}

/// Gives a small file its content whole, or leaves it as it was.
pub fn replace(disk: &dyn Disk, name: &str, content: &[u8]) -> io::Result<()> {
    let draft = format!("{name}.new");
    let file = disk.open(&draft, Access::Create)?;
    file.set_size(0)?;
    file.write_at(content, 0)?;
    file.sync()?;
    disk.rename(&draft, name)?;
    disk.sync_directory()
}

pub fn read(disk: &dyn Disk, name: &str) -> io::Result<Vec<u8>> {
    let file = disk.open(name, Access::Existing)?;
    let mut content = vec![0; file.size()? as usize];
    file.read_at(&mut content, 0)?;
    Ok(content)
}

pub(crate) fn remove_if_present(disk: &dyn Disk, name: &str) -> io::Result<()> {
    disk.remove(name)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
