//! The little that the store asks of a file system: one flat directory of files.

mod memory;
mod os;

use std::fmt::Debug;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

pub use memory::MemoryDisk;
pub use os::OsDisk;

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

pub trait Disk: Send + Sync {
    fn list(&self) -> io::Result<Vec<String>>;
    fn open(&self, name: &str, access: Access) -> io::Result<Arc<dyn File>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes creations, renames and removals durable.
    fn sync_directory(&self) -> io::Result<()>;
    /// What to call a file in a message.
    fn path(&self, name: &str) -> PathBuf;
}

pub trait File: Debug + Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn set_size(&self, bytes: u64) -> io::Result<()>;
    /// Fills all of `buffer`.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    /// Fills all of `buffer` if that needs no waiting for the device, and says whether it did.
    fn read_cached_at(&self, buffer: &mut [u8], offset: u64) -> bool;
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// Makes every write so far durable, and the file's size too.
    fn sync(&self) -> io::Result<()>;
}
