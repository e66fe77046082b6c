//! File systems of the trial's own, and the files of a data directory.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{Advice, fadvise, major, minor};
use tempfile::{TempDir, tempdir};

const IMAGE: &str = "image";
const MOUNT_POINT: &str = "mount";

/// A mounted file system, which needs root. Unmounted and deleted when dropped.
pub struct Volume(TempDir);

impl Volume {
    pub fn tmpfs(bytes: u64) -> Self {
        Self::mount(tempdir().unwrap(), &["-t", "tmpfs", "-o", &format!("size={bytes}"), "tmpfs"])
    }

    pub fn ext4(bytes: u64) -> Self {
        let home = tempdir().unwrap();
        File::create(home.path().join(IMAGE)).unwrap().set_len(bytes).unwrap();
        // The block size of a real disk, and no writing in the background to finish the format.
        let options = ["-q", "-j", "-b", "4096", "-E", "lazy_itable_init=0,lazy_journal_init=0"];
        run(Command::new("mkfs.ext4").args(options).arg(home.path().join(IMAGE)));
        Self::mount_image(home)
    }

    /// What a power cut would leave of an ext4 volume: what reached its device, and nothing from its
    /// page cache. A disk's own cache is not modelled, so a write counts once the device has it.
    pub fn after_power_cut(&self) -> Self {
        let home = tempdir().unwrap();
        // The kernel may write back during the copy, which would mix two moments.
        let is_of_one_moment = |_| {
            let before = self.device_activity();
            run(Command::new("cp")
                .arg("--sparse=always")
                .args([&self.0, &home].map(|it| it.path().join(IMAGE))));
            before == self.device_activity()
        };
        assert!((0..10).any(is_of_one_moment), "the device does not come to rest");
        Self::mount_image(home)
    }

    pub fn root(&self) -> PathBuf {
        self.0.path().join(MOUNT_POINT)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.root().join("data")
    }

    pub fn free_bytes(&self) -> u64 {
        rustix::fs::statvfs(self.root()).map(|it| it.f_bavail * it.f_frsize).unwrap()
    }

    /// The journal's own timer is put off, so that only a sync makes anything durable.
    fn mount_image(home: TempDir) -> Self {
        Self::mount(home, &["-t", "ext4", "-o", "loop,commit=600", IMAGE])
    }

    fn mount(home: TempDir, arguments: &[&str]) -> Self {
        fs::create_dir(home.path().join(MOUNT_POINT)).unwrap();
        run(Command::new("mount").args(arguments).arg(MOUNT_POINT).current_dir(&home));
        Self(home)
    }

    fn device_activity(&self) -> String {
        let device = fs::metadata(self.root()).unwrap().dev();
        fs::read_to_string(format!("/sys/dev/block/{}:{}/stat", major(device), minor(device))).unwrap()
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        // Lazily, since a failed trial may still have a file open.
        let status = Command::new("umount").arg("--lazy").arg(self.root()).status();
        if !status.is_ok_and(|status| status.success()) {
            self.0.disable_cleanup(true);
            eprintln!("cannot unmount {}", self.root().display());
        }
    }
}

fn run(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

/// Drops the directory's files from the page cache.
pub fn evict(directory: &Path) {
    for file in files(directory).iter().flat_map(File::open) {
        // Dirty pages would stay.
        file.sync_all().unwrap();
        fadvise(&file, 0, None, Advice::DontNeed).unwrap();
    }
}

/// The bytes that the directory's files take on the disk, and how many they are.
pub fn footprint(directory: &Path) -> (u64, u64) {
    // A running server may delete a file between the listing and the look.
    let sizes =
        Vec::from_iter(files(directory).iter().flat_map(fs::metadata).map(|file| file.blocks() * 512));
    (sizes.iter().sum(), sizes.len() as u64)
}

fn files(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}
