//! The append-only log.
//!
//! ```text
//! segment file: entry entry entry ... zeros
//! entry:        header record record ...
//! record:       envelope, then a message as consumers decode it, or a fact
//! ```
//!
//! Retention replaces old segments with [`thinned`] ones, which hold only the records that are still
//! needed. Either way the files cover every position from 0 with no gap, so a missing one always shows.

mod appender;
mod batch;
mod entry;
mod extent;
mod reader;
mod record;
mod recovery;
mod scan;
mod segment;
mod segments;
mod thinned;
mod writer;

pub use batch::{Batch, Sealed, Slot};
pub use entry::{Entry, EntryKind, LogPoint, Origin, Stamp};
pub(crate) use extent::{Extent, Layout};
pub use reader::{LogReader, Wait};
pub use record::{Content, Envelope, Hold, Placement, Record, Span};
pub use recovery::Replayed;
pub(crate) use scan::Found;
pub(crate) use segment::Segment;
pub use segments::Segments;
pub(crate) use thinned::{DRAFT_NAME, Thinner, push_item, split_item};
pub use writer::{Log, LogOptions, Syncer};
