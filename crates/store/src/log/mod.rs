//! The append-only log.
//!
//! ```text
//! segment file: entry entry entry ... zeros
//! entry:        header record record ...
//! record:       envelope, then a message as consumers decode it, or a fact
//! ```
//!
//! Positions run on from one segment to the next with no gap.

mod appender;
mod batch;
mod entry;
mod reader;
mod record;
mod recovery;
mod segments;
mod writer;

pub use batch::{Batch, Slot};
pub use entry::{Entry, EntryKind, LogPoint, Origin};
pub use reader::{LogReader, Wait};
pub use record::{Content, Envelope, Hold, Placement, Record, Span};
pub(crate) use segments::is_segment;
pub use writer::{Appended, Log, LogOptions, Syncer};
