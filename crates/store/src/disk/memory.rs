//! A disk in memory that can lose power, for tests.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::{Access, Disk, File};

/// The unit that a device writes whole or not at all.
const SECTOR_BYTES: usize = 512;

/// What is visible now, and what the last sync made safe.
#[derive(Debug, Default)]
struct Versions<T> {
    visible: T,
    durable: T,
}

#[derive(Default)]
pub struct MemoryDisk {
    files: Mutex<Versions<BTreeMap<String, Arc<MemoryFile>>>>,
    failing: Arc<AtomicBool>,
}

#[derive(Debug)]
struct MemoryFile {
    bytes: Mutex<Versions<Vec<u8>>>,
    failing: Arc<AtomicBool>,
}

impl MemoryDisk {
    /// The disk as a power cut now might leave it. Unsynced directory changes are lost, and `seed`
    /// decides for each unsynced sector and size whether it had reached the device.
    pub fn after_power_cut(&self, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let survivor = Self::default();
        let mut files = survivor.files.lock();
        for (name, file) in &self.files.lock().durable {
            let Versions { visible, durable } = &*file.bytes.lock();
            let mut bytes = durable.clone();
            if random.bool() {
                bytes.resize(visible.len(), 0);
            }
            for (kept, written) in bytes.chunks_mut(SECTOR_BYTES).zip(visible.chunks(SECTOR_BYTES)) {
                if random.u8(..8) != 0 {
                    let length = kept.len().min(written.len());
                    kept[..length].copy_from_slice(&written[..length]);
                }
            }
            files.visible.insert(name.clone(), survivor.new_file(bytes));
        }
        files.durable = files.visible.clone();
        drop(files);
        survivor
    }

    /// While set, every sync of a file fails.
    pub fn fail_syncs(&self, failing: bool) {
        self.failing.store(failing, Ordering::Relaxed);
    }

    fn new_file(&self, bytes: Vec<u8>) -> Arc<MemoryFile> {
        let bytes = Mutex::new(Versions { visible: bytes.clone(), durable: bytes });
        Arc::new(MemoryFile { bytes, failing: self.failing.clone() })
    }
}

impl Disk for MemoryDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.files.lock().visible.keys().cloned().collect())
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Arc<dyn File>> {
        let files = &mut self.files.lock().visible;
        if access == Access::Create {
            files.entry(name.into()).or_insert_with(|| self.new_file(Vec::new()));
        }
        Ok(files.get(name).ok_or(io::ErrorKind::NotFound)?.clone())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let files = &mut self.files.lock().visible;
        let file = files.remove(from).ok_or(io::ErrorKind::NotFound)?;
        files.insert(to.into(), file);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.files.lock().visible.remove(name).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }

    fn sync_directory(&self) -> io::Result<()> {
        let mut files = self.files.lock();
        files.durable = files.visible.clone();
        Ok(())
    }

    fn path(&self, name: &str) -> PathBuf {
        name.into()
    }
}

impl File for MemoryFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.bytes.lock().visible.len() as u64)
    }

    fn set_size(&self, bytes: u64) -> io::Result<()> {
        self.bytes.lock().visible.resize(bytes as usize, 0);
        Ok(())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let range = offset as usize..offset as usize + buffer.len();
        buffer.copy_from_slice(self.bytes.lock().visible.get(range).ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn read_cached_at(&self, _: &mut [u8], _: u64) -> bool {
        false
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let visible = &mut self.bytes.lock().visible;
        let range = offset as usize..offset as usize + bytes.len();
        visible.resize(visible.len().max(range.end), 0);
        visible[range].copy_from_slice(bytes);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        if self.failing.load(Ordering::Relaxed) {
            return Err(io::Error::other("simulated failure"));
        }
        let Versions { visible, durable } = &mut *self.bytes.lock();
        durable.clone_from(visible);
        Ok(())
    }
}
