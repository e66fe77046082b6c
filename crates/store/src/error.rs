use std::io;
use std::path::PathBuf;

use crate::Position;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot {action} {}: {cause}", .path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },

    #[error("{} is in use by another process; stop that one, or give this one its own directory", .0.display())]
    Locked(PathBuf),

    /// The directory is not one that this release may touch.
    #[error("{} {problem}", .path.display())]
    Format { path: PathBuf, problem: String },

    #[error("{0}; restore the data directory from a copy, or run `apogee store repair`")]
    Damaged(Damage),

    /// The file has been discarded, so the next opening of the store rebuilds it.
    #[error("{} is unusable, and will be rebuilt from the log: {problem}", .path.display())]
    Index { path: PathBuf, problem: String },

    #[error("retention has removed the record at log position {0}")]
    Removed(Position),

    #[error("the log takes no more writes, because an earlier write or sync failed")]
    Poisoned,
}

/// Something that was safely stored, and is not as it was.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}{}: {problem}", .path.display(), .position.map(|at| format!(", at log position {at}")).unwrap_or_default())]
pub struct Damage {
    pub path: PathBuf,
    pub position: Option<Position>,
    pub problem: &'static str,
}

impl StoreError {
    /// For `map_err`. The path is worked out only on failure.
    pub fn io(action: &'static str, path: impl FnOnce() -> PathBuf) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path(), cause }
    }

    pub fn is_disk_full(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if crate::disk::is_full(cause))
    }
}
