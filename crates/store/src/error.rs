use std::io;
use std::path::PathBuf;

use crate::Position;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot {action} {}: {cause}", .path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },

    #[error("{} is in use by another process; stop that one, or give this one its own directory", .0.display())]
    Locked(PathBuf),

    #[error("{} {problem}", .path.display())]
    Format { path: PathBuf, problem: String },

    #[error(
        "{} is damaged at log position {position}: {problem}; restore the data directory from a copy",
        .path.display()
    )]
    Damaged { path: PathBuf, position: Position, problem: &'static str },

    #[error(
        "{} cannot be used: {problem}; stop the broker and delete it, and it is rebuilt from the log",
        .path.display()
    )]
    Checkpoint { path: PathBuf, problem: String },

    #[error("the log takes no more writes, because an earlier write or sync failed")]
    Poisoned,
}

impl StoreError {
    /// For `map_err`. The path is worked out only on failure.
    pub(crate) fn io(action: &'static str, path: impl FnOnce() -> PathBuf) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path(), cause }
    }
}
