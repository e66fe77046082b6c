//! Everything that Apogee keeps on disk.
//!
//! The [`Log`] is the source of truth: a sequence of checksummed [`Entry`]s, one for each group
//! commit, whose [`Record`]s are messages or facts that only the broker understands. The
//! [`QueueIndex`] says where each queue's messages lie, and [`Checkpoints`] saves it, the keys and
//! the broker's state so that a restart replays only the end of the log.
//!
//! Retention is the broker's decision. The [`Collector`] then gives the space back, and the [`Base`]
//! keeps what the log no longer says. An [`Inspection`] finds damage and sets it aside.
//! A replica that has fallen behind retention takes a copy through an [`Intake`].
//!
//! All I/O goes through [`Disk`], so tests can cut the power. The store starts no threads.

mod checkpoint;
mod collector;
mod copy;
pub mod disk;
mod error;
mod identity;
mod index;
mod inspection;
mod keys;
mod lineage;
mod log;
mod units;

/// Messages are stored in the layout that consumers decode.
pub use apogee_wire::message;
pub use checkpoint::{Base, Checkpoint, Checkpoints, Pin, Settled, ShelfChanges, ShelfId, Snapshot};
pub use collector::{Circumstances, Collector};
pub use copy::{Excerpt, Intake, Progress};
pub use disk::Disk;
pub use error::{Damage, StoreError};
pub use identity::{FORMAT_VERSION, StoreId};
pub use index::{IndexEntry, IndexSnapshot, PageMiss, QueueIndex, QueueSummary};
pub use inspection::{Inspection, Mended};
pub use keys::{KeyHash, RecentKeys};
pub use lineage::Lineage;
pub use log::{
    Batch, Content, Entry, EntryKind, Envelope, Hold, Log, LogOptions, LogPoint, LogReader, Origin,
    Placement, Record, Replayed, Sealed, Segments, Slot, Span, Stamp, Syncer, Wait,
};
pub use units::{EntryIndex, Millis, Position, QueueKey, QueueOffset, TopicId};
