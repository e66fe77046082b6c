//! Finding the end of the log after a stop of any kind.

use memchr::memmem;

use super::entry::{Entry, HEADER_BYTES, Header, LogPoint};
use super::segments::{Segment, Segments};
use crate::{Position, StoreError};

const SEARCH_WINDOW_BYTES: u64 = 1 << 20;

/// Hands each entry from `from` on to `apply`, cuts off a torn tail, and gives the log's end.
pub(super) fn replay<E: From<StoreError>>(
    segments: &Segments,
    from: LogPoint,
    mut apply: impl FnMut(&Entry) -> Result<(), E>,
) -> Result<LogPoint, E> {
    if segments.last_start().is_none() && from == LogPoint::default() {
        segments.create(from)?;
    }
    let mut end = from;
    let segment = loop {
        let segment = segments.holding(end.position)?;
        let Some(entry) = segment.entry(end)? else { break segment };
        apply(&entry)?;
        end = entry.end();
    };
    // A segment is synced before the next one is created, so only the last can be torn.
    if segments.last_start() != Some(segment.start) {
        return Err(segment
            .damaged(end.position, "an entry is unreadable, or the next segment file is missing")
            .into());
    }
    check_tail(&segment, segments, end.position)?;
    segments.cut(end.position)?;
    Ok(end)
}

/// Makes sure that nothing from `end` on is known to have been durable.
fn check_tail(segment: &Segment, segments: &Segments, end: Position) -> Result<(), StoreError> {
    let file_end = segment.start.position + segment.file.size().map_err(segment.failed("measure"))?;
    if file_end < end {
        return Err(segment.damaged(file_end, "the log ends before the last checkpoint"));
    }
    let store_mark = segments.store.0.to_le_bytes();
    let mut torn_end = end;
    for start in (end.0..file_end.0).step_by(SEARCH_WINDOW_BYTES as usize).map(Position) {
        // Windows overlap by a header, so that none is split between two.
        let mut window = vec![0; (file_end - start).min(SEARCH_WINDOW_BYTES + HEADER_BYTES as u64) as usize];
        segment.read(&mut window, start)?;
        let mut headers = memmem::find_iter(&window, &store_mark)
            .filter_map(|at| Header::verify(&window[at..], segments.store, start + at as u64));
        if headers.any(|header| header.durable() > end) {
            return Err(segment.damaged(end, "an entry that had been synced fails its checksum"));
        }
        if let Some(last) = window.iter().rposition(|&byte| byte != 0) {
            torn_end = start + (last as u64 + 1);
        }
    }
    if torn_end > end {
        tracing::warn!("dropping {} bytes of an unfinished write at log position {end}", torn_end - end);
    }
    Ok(())
}
