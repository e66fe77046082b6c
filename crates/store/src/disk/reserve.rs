//! Space set aside in a file, for when another process takes the disk's last byte.
//!
//! A write that finds the disk full takes what it needs from the reserve, and tries again.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::{Access, Disk, File, Space};
use crate::StoreError;

const NAME: &str = "reserve";
/// A file system needs some blocks of its own to store ours.
const LEAST_DRAW_BYTES: u64 = 64 << 10;

/// Who is writing, which decides how much of the reserve they may have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    /// Half of it; the rest is needed to free space. Then it waits for room.
    Log,
    /// Most of it, and then it fails: a copy that waited could be waiting for itself.
    Copy,
    /// All of it. Then it waits for room.
    Checkpoint,
}

pub struct Reserve {
    disk: Arc<dyn Disk>,
    file: Arc<dyn File>,
    /// The most that it has held.
    full_size: Mutex<u64>,
    drawn: AtomicBool,
    waiting_is_over: AtomicBool,
}

pub(crate) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

impl Reserve {
    pub fn open(disk: Arc<dyn Disk>) -> Result<Arc<Self>, StoreError> {
        let opened = disk.open(NAME, Access::Create).and_then(|file| Ok((file.size()?, file)));
        let (size, file) = opened.map_err(StoreError::io("open", || disk.path(NAME)))?;
        let (drawn, waiting_is_over) = Default::default();
        Ok(Arc::new(Self { disk, file, full_size: Mutex::new(size), drawn, waiting_is_over }))
    }

    /// The disk, for a writer with this claim.
    pub fn disk(self: &Arc<Self>, claim: Claim) -> Arc<dyn Disk> {
        Arc::new(Claimant { reserve: self.clone(), claim })
    }

    /// Grows the reserve towards `bytes`, and gives the space that is left and the reserve's size. None is
    /// free until it is whole.
    pub fn refill(&self, bytes: u64) -> Result<(Space, u64), StoreError> {
        let mut full_size = self.full_size.lock();
        self.drawn.store(false, Ordering::Relaxed);
        let mut refill = || {
            let (held, space) = (self.file.size()?, self.disk.space()?);
            if held >= bytes {
                return Ok((space, held));
            }
            let grown = self.file.allocate(bytes.min(held + space.free));
            let held = self.file.size()?;
            *full_size = held.max(*full_size);
            match grown {
                Err(error) if !is_full(&error) => Err(error),
                _ if held < bytes => Ok((Space { free: 0, ..space }, held)),
                _ => Ok((self.disk.space()?, held)),
            }
        };
        refill().map_err(StoreError::io("fill", || self.disk.path(NAME)))
    }

    /// Whether a write has found the disk full since the last refill.
    pub fn was_drawn(&self) -> bool {
        self.drawn.load(Ordering::Relaxed)
    }

    /// From now on a write fails where it would wait for room.
    pub fn stop_waiting(&self) {
        self.waiting_is_over.store(true, Ordering::Relaxed);
    }

    /// Gives back up to `bytes`, and says whether the claim allowed any.
    fn draw(&self, claim: Claim, bytes: u64) -> io::Result<bool> {
        let full_size = self.full_size.lock();
        self.drawn.store(true, Ordering::Relaxed);
        let untouchable = match claim {
            Claim::Log => *full_size / 2,
            Claim::Copy => *full_size / 8,
            Claim::Checkpoint => 0,
        };
        let held = self.file.size()?;
        if held > untouchable {
            self.file.set_size(held.saturating_sub(bytes.max(LEAST_DRAW_BYTES)).max(untouchable))?;
        }
        Ok(held > untouchable)
    }
}

#[derive(Clone)]
struct Claimant {
    reserve: Arc<Reserve>,
    claim: Claim,
}

impl Claimant {
    /// Unlike a failed sync, a write that was refused for lack of room can safely be made again.
    fn insist<T>(&self, bytes: usize, mut write: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        let (Self { reserve, claim }, mut has_warned) = (self, false);
        loop {
            match write() {
                Err(error) if is_full(&error) && !reserve.draw(*claim, bytes as u64)? => {
                    if *claim == Claim::Copy || reserve.waiting_is_over.load(Ordering::Relaxed) {
                        return Err(error);
                    }
                    if !std::mem::replace(&mut has_warned, true) {
                        let path = reserve.disk.path("");
                        tracing::error!(
                            "the reserve is used up, so writes wait for room in {}",
                            path.display()
                        );
                    }
                    reserve.disk.pause();
                }
                Err(error) if is_full(&error) => {}
                outcome => return outcome,
            }
        }
    }
}

impl Disk for Claimant {
    fn list(&self) -> io::Result<Vec<String>> {
        self.reserve.disk.list()
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Arc<dyn File>> {
        let file = self.insist(0, || self.reserve.disk.open(name, access))?;
        Ok(Arc::new(ClaimantFile { file, owner: self.clone() }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.insist(0, || self.reserve.disk.rename(from, to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.insist(0, || self.reserve.disk.remove(name))
    }

    fn sync_directory(&self) -> io::Result<()> {
        self.reserve.disk.sync_directory()
    }

    fn space(&self) -> io::Result<Space> {
        self.reserve.disk.space()
    }

    fn pause(&self) {
        self.reserve.disk.pause();
    }

    fn path(&self, name: &str) -> PathBuf {
        self.reserve.disk.path(name)
    }
}

struct ClaimantFile {
    file: Arc<dyn File>,
    owner: Claimant,
}

impl File for ClaimantFile {
    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn set_size(&self, bytes: u64) -> io::Result<()> {
        self.owner.insist(0, || self.file.set_size(bytes))
    }

    fn allocate(&self, bytes: u64) -> io::Result<()> {
        self.owner.insist(0, || self.file.allocate(bytes))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.read_at(buffer, offset)
    }

    fn read_cached_at(&self, buffer: &mut [u8], offset: u64) -> bool {
        self.file.read_cached_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.owner.insist(bytes.len(), || self.file.write_at(bytes, offset))
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync()
    }
}
