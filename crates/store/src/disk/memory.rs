//! A disk in memory that fails as real ones do, for tests.
//!
//! Nothing is safe until it is synced. A power cut keeps any subset of the unsynced sectors, sizes and
//! directory changes. A failed sync is as on Linux: the data stays visible, and may never be written.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::image::{Change, Image, Versions};
use super::{Access, Disk, File, Space};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// This operation and all after it fail, as if the process were gone.
    Halt,
    /// This one operation fails, perhaps half done.
    Error,
    /// Another process takes the last byte.
    Fill,
}

/// A promise that the disk breaks in silence. Each stands for a bug that a checker must catch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lie {
    /// Syncing does nothing to a file whose name ends so.
    SkipsSync(&'static str),
    SkipsDirectorySync,
    HidesFailedSync,
}

#[derive(Default)]
pub struct MemoryDisk(Arc<Mutex<Device>>);

#[derive(Debug, Clone)]
struct Device {
    files: Vec<Versions>,
    /// Each name's index in `files`.
    names: BTreeMap<String, usize>,
    durable_names: BTreeMap<String, usize>,
    unsynced_names: Vec<NameChange>,
    capacity: u64,
    taken_by_others: u64,
    /// Each with the number of operations to let pass first.
    faults: Vec<(u32, Fault)>,
    halted: bool,
    lie: Option<Lie>,
    random: fastrand::Rng,
}

/// The name that goes and the name that comes, which a rename does as one.
type NameChange = (Option<String>, Option<(String, usize)>);

impl Default for Device {
    fn default() -> Self {
        Self {
            files: Vec::new(),
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
            unsynced_names: Vec::new(),
            capacity: 1 << 40,
            taken_by_others: 0,
            faults: Vec::new(),
            halted: false,
            lie: None,
            random: fastrand::Rng::with_seed(0),
        }
    }
}

fn failure() -> io::Error {
    io::Error::other("simulated failure")
}

impl Device {
    /// Counts an operation, and says whether it is the one to fail.
    fn operate(&mut self) -> io::Result<bool> {
        let due: Vec<_> = self.faults.extract_if(.., |(after, _)| *after == 0).map(|(_, it)| it).collect();
        self.faults.iter_mut().for_each(|(after, _)| *after -= 1);
        if due.contains(&Fault::Fill) {
            self.taken_by_others += self.free();
        }
        self.halted |= due.contains(&Fault::Halt);
        if self.halted { Err(failure()) } else { Ok(due.contains(&Fault::Error)) }
    }

    fn operate_whole(&mut self) -> io::Result<()> {
        if self.operate()? { Err(failure()) } else { Ok(()) }
    }

    fn free(&self) -> u64 {
        let used: u64 = self.names.values().map(|&file| self.files[file].visible.allocated()).sum();
        self.capacity.saturating_sub(used + self.taken_by_others)
    }

    fn change_names(&mut self, gone: Option<&str>, new: Option<(String, usize)>) {
        let change = (gone.map(String::from), new);
        apply(&mut self.names, change.clone());
        self.unsynced_names.push(change);
    }

    fn find(&self, name: &str) -> io::Result<usize> {
        self.names.get(name).copied().ok_or(io::ErrorKind::NotFound.into())
    }
}

fn apply(names: &mut BTreeMap<String, usize>, (gone, new): NameChange) {
    gone.map(|name| names.remove(&name));
    names.extend(new);
}

impl MemoryDisk {
    pub fn new(capacity: u64, lie: Option<Lie>) -> Self {
        Self(Arc::new(Mutex::new(Device { capacity, lie, ..Device::default() })))
    }

    /// The disk as the next process finds it, if this one dies now. Faults that are scheduled lapse.
    pub fn after_kill(&self) -> Self {
        Self(Arc::new(Mutex::new(Device { faults: Vec::new(), halted: false, ..self.0.lock().clone() })))
    }

    /// The disk as a power cut now might leave it. `seed` decides what had reached the device.
    pub fn after_power_cut(&self, seed: u64) -> Self {
        let (survivor, mut random) = (self.after_kill(), fastrand::Rng::with_seed(seed));
        let mut guard = survivor.0.lock();
        let device = &mut *guard;
        for change in device.unsynced_names.drain(..).filter(|_| random.bool()) {
            apply(&mut device.durable_names, change);
        }
        device.names = device.durable_names.clone();
        for file in &mut device.files {
            file.write_some(&mut random);
            file.visible = file.durable.clone();
        }
        drop(guard);
        survivor
    }

    /// Unlike [`Disk::list`], this is no operation that can fail.
    pub fn names(&self) -> Vec<String> {
        self.0.lock().names.keys().cloned().collect()
    }

    /// Lets `after` operations pass first.
    pub fn schedule(&self, after: u32, fault: Fault) {
        self.0.lock().faults.push((after, fault));
    }

    /// Has another process take or give back space, until `bytes` are free or it holds none.
    pub fn leave_free(&self, bytes: u64) {
        let mut device = self.0.lock();
        device.taken_by_others = 0;
        device.taken_by_others = device.free().saturating_sub(bytes);
    }
}

impl Disk for MemoryDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        let mut device = self.0.lock();
        device.operate_whole().map(|()| device.names.keys().cloned().collect())
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Arc<dyn File>> {
        let mut device = self.0.lock();
        device.operate_whole()?;
        if access == Access::Create && !device.names.contains_key(name) {
            let file = device.files.len();
            device.files.push(Versions::default());
            device.change_names(None, Some((name.into(), file)));
        }
        let skips_sync = matches!(device.lie, Some(Lie::SkipsSync(ending)) if name.ends_with(ending));
        Ok(Arc::new(MemoryFile { device: self.0.clone(), file: device.find(name)?, skips_sync }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut device = self.0.lock();
        let file = device.operate_whole().and_then(|()| device.find(from))?;
        device.change_names(Some(from), Some((to.into(), file)));
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut device = self.0.lock();
        device.operate_whole().and_then(|()| device.find(name))?;
        device.change_names(Some(name), None);
        Ok(())
    }

    fn sync_directory(&self) -> io::Result<()> {
        let mut device = self.0.lock();
        device.operate_whole()?;
        if device.lie != Some(Lie::SkipsDirectorySync) {
            device.durable_names = device.names.clone();
            device.unsynced_names.clear();
        }
        Ok(())
    }

    fn space(&self) -> io::Result<Space> {
        let device = self.0.lock();
        Ok(Space { free: device.free(), capacity: device.capacity })
    }

    /// Nothing else runs meanwhile, so the room that a real wait ends with comes at once.
    fn pause(&self) {
        self.0.lock().capacity += 1 << 20;
    }

    fn path(&self, name: &str) -> PathBuf {
        name.into()
    }
}

struct MemoryFile {
    device: Arc<Mutex<Device>>,
    file: usize,
    skips_sync: bool,
}

impl MemoryFile {
    /// Makes as many of the changes as there is room for, or some of them if the operation fails.
    fn change(&self, changes: impl FnOnce(&Image) -> Vec<Change>) -> io::Result<()> {
        let mut device = self.device.lock();
        let (fails, mut changes) = (device.operate()?, changes(&device.files[self.file].visible));
        if fails {
            changes.truncate(device.random.usize(..=changes.len()));
        }
        let most = device.files[self.file].visible.allocated() + device.free();
        let file = &mut device.files[self.file];
        for change in changes {
            if file.visible.allocated_after(&change) > most {
                return Err(io::ErrorKind::StorageFull.into());
            }
            file.change(change);
        }
        if fails { Err(failure()) } else { Ok(()) }
    }
}

impl File for MemoryFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.device.lock().files[self.file].visible.size)
    }

    fn set_size(&self, bytes: u64) -> io::Result<()> {
        self.change(|_| vec![Change::Size(bytes)])
    }

    fn allocate(&self, bytes: u64) -> io::Result<()> {
        self.change(|image| image.write(&vec![0; bytes.saturating_sub(image.size) as usize], image.size))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut device = self.device.lock();
        device.operate_whole()?;
        device.files[self.file].visible.read(buffer, offset).ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    fn read_cached_at(&self, _: &mut [u8], _: u64) -> bool {
        false
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.change(|image| image.write(bytes, offset))
    }

    fn sync(&self) -> io::Result<()> {
        let mut guard = self.device.lock();
        let fails = guard.operate()?;
        let Device { files, random, lie, .. } = &mut *guard;
        if fails {
            files[self.file].write_some(random);
        } else if !self.skips_sync {
            files[self.file].write_all();
        }
        if fails && *lie != Some(Lie::HidesFailedSync) { Err(failure()) } else { Ok(()) }
    }
}
