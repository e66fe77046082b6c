//! Everything that Apogee keeps on disk.
//!
//! The [`Log`] is the source of truth: a sequence of checksummed [`Entry`]s, one for each group
//! commit, whose [`Record`]s are messages or facts that only the broker understands. The
//! [`QueueIndex`] says where each queue's messages lie, and [`Checkpoints`] saves it, the keys and
//! the broker's state so that a restart replays only the end of the log.
//!
//! All I/O goes through [`Disk`], so tests can cut the power. The store starts no threads.

mod checkpoint;
pub mod disk;
mod error;
mod identity;
mod index;
mod keys;
mod log;
mod units;

/// Messages are stored in the layout that consumers decode.
pub use apogee_wire::message;
pub use checkpoint::{Checkpoint, Checkpoints, ShelfChanges, ShelfId, Snapshot};
pub use disk::Disk;
pub use error::StoreError;
pub use identity::StoreId;
pub use index::{IndexEntry, IndexSnapshot, PageMiss, QueueIndex};
pub use keys::{KeyHash, RecentKeys};
pub use log::{
    Appended, Batch, Content, Entry, EntryKind, Envelope, Hold, Log, LogOptions, LogPoint, LogReader, Origin,
    Placement, Record, Slot, Span, Syncer, Wait,
};
pub use units::{EntryIndex, Millis, Position, QueueKey, QueueOffset, TopicId};
