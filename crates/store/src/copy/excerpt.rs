//! The sender's side.

use crate::log::{Found, push_item};
use crate::{Content, LogPoint, Position, Segments, StoreError};

/// Some records of one file, each checked.
pub struct Excerpt {
    /// As a thinned file has them.
    pub items: Vec<u8>,
    /// Where the next excerpt begins.
    pub next: Position,
    /// Given if that is an entry's boundary in every replica, so that a piece can end there.
    pub end: Option<LogPoint>,
    /// Records may be missing that an older base than the latest needs.
    pub is_thinned: bool,
}

enum Halt {
    At(Position),
    Failed(StoreError),
}

impl From<StoreError> for Halt {
    fn from(error: StoreError) -> Self {
        Self::Failed(error)
    }
}

impl Segments {
    /// About `most_bytes` from `from` on, and nothing from `until` on, which a checkpoint must cover.
    pub fn excerpt(&self, from: Position, until: LogPoint, most_bytes: usize) -> Result<Excerpt, StoreError> {
        let (segment, mut items) = (self.holding(from)?, Vec::new());
        let is_thinned = segment.extent.is_thinned;
        let scanned = segment.scan(from, until.position, |found| {
            let boundary = match found {
                Found::Record(record, _) if record.span.position >= until.position => until.position,
                Found::Record(record, bytes) => {
                    // The base has what the others said.
                    if matches!(record.content, Content::Message(..) | Content::Dropped(_)) {
                        push_item(&mut items, record.span.position, bytes);
                    }
                    if !is_thinned {
                        return Ok(());
                    }
                    record.span.end()
                }
                Found::EntryEnd { end, .. } => end.position,
                Found::EntryStart(..) => return Ok(()),
                Found::Damage(damage, _) => return Err(StoreError::Damaged(damage).into()),
            };
            let is_enough = boundary >= until.position || items.len() >= most_bytes;
            if is_enough { Err(Halt::At(boundary)) } else { Ok(()) }
        });
        let next = match scanned {
            Ok(next) | Err(Halt::At(next)) => next.min(until.position),
            Err(Halt::Failed(error)) => return Err(error),
        };
        let end = [until, self.extent_at(next).start].into_iter().find(|point| point.position == next);
        Ok(Excerpt { items, next, end, is_thinned })
    }
}
