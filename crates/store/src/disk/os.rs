//! A real directory.

use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::{Access, Disk, File, Space};
use crate::StoreError;

pub struct OsDisk {
    path: PathBuf,
    /// Holds the lock, which the kernel releases however the process ends.
    directory: fs::File,
}

impl OsDisk {
    /// Creates the directory if need be, readable by its owner alone, and locks it.
    pub fn lock(path: &Path) -> Result<Self, StoreError> {
        let directory = create_durably(path)
            .and_then(|()| fs::File::open(path))
            .map_err(StoreError::io("open the data directory", || path.into()))?;
        match directory.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), directory }),
            Err(TryLockError::WouldBlock) => Err(StoreError::Locked(path.into())),
            Err(TryLockError::Error(cause)) => {
                Err(StoreError::Io { action: "lock", path: path.into(), cause })
            }
        }
    }
}

/// A new directory survives a power cut only once its parent is synced.
fn create_durably(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| fs::File::open(parent)?.sync_all())
}

impl Disk for OsDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Arc<dyn File>> {
        let mut options = OpenOptions::new();
        let file = options
            .read(true)
            .write(true)
            .create(access == Access::Create)
            .mode(0o600)
            .open(self.path(name))?;
        #[cfg(target_os = "linux")]
        if access == Access::Direct {
            // A file system without direct I/O refuses the flag; writes are then slower, not less safe.
            let _ = rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::DIRECT);
        }
        Ok(Arc::new(file))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path(from), self.path(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path(name))
    }

    fn sync_directory(&self) -> io::Result<()> {
        self.directory.sync_all()
    }

    fn space(&self) -> io::Result<Space> {
        let stats = rustix::fs::fstatvfs(&self.directory)?;
        let capacity = stats.f_blocks - stats.f_bfree + stats.f_bavail;
        Ok(Space { free: stats.f_bavail * stats.f_frsize, capacity: capacity * stats.f_frsize })
    }

    fn pause(&self) {
        std::thread::sleep(Duration::from_millis(100));
    }

    fn path(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }
}

impl File for fs::File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn set_size(&self, bytes: u64) -> io::Result<()> {
        self.set_len(bytes)
    }

    fn allocate(&self, bytes: u64) -> io::Result<()> {
        let size = self.size()?;
        let Some(more @ 1..) = bytes.checked_sub(size) else { return Ok(()) };
        match rustix::fs::fallocate(self, rustix::fs::FallocateFlags::empty(), size, more) {
            Err(rustix::io::Errno::OPNOTSUPP) => self.write_all_at(&vec![0; more as usize], size),
            outcome => Ok(outcome?),
        }
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    #[cfg(target_os = "linux")]
    fn read_cached_at(&self, buffer: &mut [u8], offset: u64) -> bool {
        use rustix::io::{ReadWriteFlags, preadv2};
        let wanted = buffer.len();
        preadv2(self, &mut [io::IoSliceMut::new(buffer)], offset, ReadWriteFlags::NOWAIT) == Ok(wanted)
    }

    #[cfg(not(target_os = "linux"))]
    fn read_cached_at(&self, _: &mut [u8], _: u64) -> bool {
        false
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
