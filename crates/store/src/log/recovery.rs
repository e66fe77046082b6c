//! Finding the end of the log after a stop of any kind.

use super::scan::Found;
use super::segment::Segment;
use super::{LogPoint, Record, Segments};
use crate::{EntryIndex, Origin, Position, StoreError};

const REWRITE_BYTES: u64 = 1 << 20;

pub enum Replayed<'a> {
    /// Comes before an entry's records, unless thinning has taken the entry apart.
    Entry(EntryIndex, Origin),
    Record(Record<'a>),
    /// All before this point has been given, so a checkpoint can be taken here.
    Reached(LogPoint),
}

/// Hands the log from `from` on to `apply`, cuts off a torn tail, and gives the log's end.
pub(super) fn replay<E: From<StoreError>>(
    segments: &Segments,
    from: LogPoint,
    mut apply: impl FnMut(Replayed) -> Result<(), E>,
) -> Result<LogPoint, E> {
    let (mut end, mut known_durable) = (from, from.position);
    loop {
        let segment = segments.holding(end.position)?;
        segment.scan(end.position, from.position, |found| match found {
            Found::EntryStart(index, origin) => apply(Replayed::Entry(index, origin)),
            Found::Record(record, _) => apply(Replayed::Record(record)),
            Found::EntryEnd { end: point, durable } => {
                (end, known_durable) = (point, known_durable.max(durable));
                apply(Replayed::Reached(point))
            }
            Found::Damage(damage, _) => Err(StoreError::Damaged(damage).into()),
        })?;
        let Some(next) = segment.extent.end else {
            write_again(&segment, known_durable.max(segment.extent.start.position), end.position)?;
            warn_of_torn_tail(&segment, end.position)?;
            segments.cut(end.position)?;
            return Ok(end);
        };
        end = segments.extent_at(next).start;
        apply(Replayed::Reached(end))?;
    }
}

/// After a failed sync, the kernel can go on showing data that it will never write. So what is not
/// known to be durable is written again before anything is built on it.
fn write_again(segment: &Segment, from: Position, end: Position) -> Result<(), StoreError> {
    let end = segment.offset(end);
    for offset in (segment.offset(from)..end).step_by(REWRITE_BYTES as usize) {
        let mut bytes = vec![0; REWRITE_BYTES.min(end - offset) as usize];
        segment.file.read_at(&mut bytes, offset).map_err(segment.failed("read"))?;
        segment.file.write_at(&bytes, offset).map_err(segment.failed("write"))?;
    }
    Ok(())
}

fn warn_of_torn_tail(segment: &Segment, end: Position) -> Result<(), StoreError> {
    let mut first_bytes = [0; size_of::<u64>()];
    if segment.read(&mut first_bytes, segment.offset(end))? && first_bytes.iter().any(|&byte| byte != 0) {
        tracing::warn!("dropping an unfinished write at log position {end}, which was never acknowledged");
    }
    Ok(())
}
