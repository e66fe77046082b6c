//! Reading a file of the log from end to end, and telling damage from a write that a crash tore.
//!
//! Recovery, thinning and repair all read through this. They differ in what they do about damage.

use std::ops::Range;

use memchr::memmem;

use super::entry::{HEADER_BYTES, Header, raw_records};
use super::record::{self, PREFIX_BYTES};
use super::segment::Segment;
use super::thinned::{self, POSITION_BYTES};
use crate::{Damage, EntryIndex, LogPoint, Origin, Position, Record, StoreError};

const WINDOW_BYTES: usize = 1 << 20;

pub(crate) enum Found<'a> {
    EntryStart(EntryIndex, Origin),
    /// With its bytes.
    Record(Record<'a>, &'a [u8]),
    /// Follows an entry's records.
    EntryEnd {
        end: LogPoint,
        /// How far the log was durable when the entry was written.
        durable: Position,
    },
    /// Whatever was at these positions cannot be read. The records on either side are still given.
    Damage(Damage, Range<Position>),
}

/// A stretch of the file in memory, so that small entries do not cost a system call each.
struct Window<'a> {
    segment: &'a Segment,
    file_size: u64,
    offset: u64,
    bytes: Vec<u8>,
}

impl Window<'_> {
    /// `None` if the file ends first.
    fn get(&mut self, offset: u64, length: usize) -> Result<Option<&[u8]>, StoreError> {
        let end = offset + length as u64;
        if end > self.file_size {
            return Ok(None);
        }
        if offset < self.offset || end > self.offset + self.bytes.len() as u64 {
            self.offset = offset;
            self.bytes.resize(length.max(WINDOW_BYTES.min((self.file_size - offset) as usize)), 0);
            if !self.segment.read(&mut self.bytes, offset)? {
                return Err(self.segment.damaged(self.segment.extent.start.position, "the file has shrunk"));
            }
        }
        Ok(Some(&self.bytes[(offset - self.offset) as usize..][..length]))
    }

    fn header(&mut self, position: Position) -> Result<Option<Header>, StoreError> {
        let bytes = self.get(self.segment.offset(position), HEADER_BYTES)?;
        Ok(bytes.and_then(|bytes| Header::verify(bytes, position)))
    }

    /// The first of our headers after `position`.
    fn next_header(&mut self, position: Position) -> Result<Option<Header>, StoreError> {
        let (segment, mut from) = (self.segment, position + 1);
        // Stretches overlap by a header, so that none is split between two.

        while let rest @ HEADER_BYTES.. = self.file_size.saturating_sub(segment.offset(from)) as usize {
            let bytes =
                self.get(segment.offset(from), rest.min(WINDOW_BYTES / 16))?.expect("it is in the file");
            let mark = segment.store.0.to_le_bytes();
            let header =
                memmem::find_iter(bytes, &mark).find_map(|at| Header::verify(&bytes[at..], from + at as u64));
            if header.is_some() {
                return Ok(header);
            }
            from = from + (bytes.len() - HEADER_BYTES + 1) as u64;
        }
        Ok(None)
    }

    /// The sound record at `offset` that belongs at `position`, with its bytes.
    fn record(&mut self, offset: u64, position: Position) -> Result<Option<(Record<'_>, &[u8])>, StoreError> {
        let store = self.segment.store;
        let Some(length) = self.get(offset, PREFIX_BYTES)?.and_then(record::claimed_length) else {
            return Ok(None);
        };
        Ok(self
            .get(offset, length as usize)?
            .and_then(|bytes| Some((Record::verify(bytes, store, position)?, bytes))))
    }
}

impl Segment {
    /// Hands over all that the file has from `from` on, and gives the position at which it ends.
    ///
    /// Only the last file can end in a torn write, and only past `durable` and past what its own later
    /// entries say had been synced. That is left out, and is no damage.
    pub fn scan<E: From<StoreError>>(
        &self,
        from: Position,
        durable: Position,
        mut take: impl FnMut(Found) -> Result<(), E>,
    ) -> Result<Position, E> {
        let mut window = Window { segment: self, file_size: self.size()?, offset: 0, bytes: Vec::new() };
        if self.extent.is_thinned {
            return self.scan_thinned(&mut window, from, &mut take).map(|()| self.extent.positions().end);
        }
        let file_end = self.extent.start.position + window.file_size;
        let (mut position, mut certain) = (from.min(file_end), self.extent.end);
        while position < self.extent.positions().end {
            let header = window.header(position)?;
            if header.as_ref().is_some_and(|header| header.store() != self.store) {
                let path = self.damage(position, "").path;
                let problem = "belongs to another store; put back this directory's own files".into();
                return Err(StoreError::Format { path, problem }.into());
            }
            if let Some(header) = &header
                && let Some(entry) = window.get(self.offset(position), header.length())?
                && header.is_over(entry)
            {
                take(Found::EntryStart(header.start().index, header.origin()))?;
                for (span, bytes) in raw_records(entry, position) {
                    take(Found::Record(Record::parse(bytes, span.position).expect("it is verified"), bytes))?;
                }
                take(Found::EntryEnd { end: header.end(), durable: header.durable() })?;
                position = header.end().position;
                continue;
            }

            let certain = match certain {
                Some(certain) => certain,
                None => *certain.insert(durable.max(latest_durable_mark(&mut window, position)?)),
            };
            if position >= certain {
                break;
            }
            let resume = window.next_header(position)?.map_or(certain, |next| next.start().position);
            let records_from = if header.is_some() { position + HEADER_BYTES as u64 } else { position };
            self.salvage(&mut window, records_from.min(resume)..resume, &mut take)?;
            position = resume;
        }
        Ok(position)
    }

    /// Finds the sound records among `positions`, where some entry is not whole.
    fn salvage<E: From<StoreError>>(
        &self,
        window: &mut Window,
        positions: Range<Position>,
        take: &mut impl FnMut(Found) -> Result<(), E>,
    ) -> Result<(), E> {
        let file_end = self.extent.start.position + window.file_size;
        let damage = |lost: Range<Position>| {
            let problem =
                if lost.end > file_end { "the file is cut short" } else { "the bytes fail their checksum" };
            Found::Damage(self.damage(lost.start, problem), lost)
        };
        let (mut position, mut sound_until, mut is_reported) = (positions.start, positions.start, false);
        while position < positions.end.min(file_end) {
            let Some((record, bytes)) = window.record(self.offset(position), position)? else {
                position = position + 1;
                continue;
            };
            if sound_until < position {
                take(damage(sound_until..position))?;
                is_reported = true;
            }
            (position, sound_until) = (record.span.end(), record.span.end());
            take(Found::Record(record, bytes))?;
        }
        if sound_until < positions.end || !is_reported {
            take(damage(sound_until..positions.end))
        } else {
            Ok(())
        }
    }

    fn scan_thinned<E: From<StoreError>>(
        &self,
        window: &mut Window,
        from: Position,
        take: &mut impl FnMut(Found) -> Result<(), E>,
    ) -> Result<(), E> {
        let damage = |lost: Range<Position>, problem| Found::Damage(self.damage(lost.start, problem), lost);
        let Range { start: mut sound_until, end } = self.extent.positions();
        let directory = match self.directory() {
            Err(StoreError::Damaged(_)) => None,
            directory => Some(directory?),
        };
        let records_end = directory.map(|directory| directory.records_end);
        let (mut offset, mut has_skipped) = (directory.map_or(0, |it| it.block(from).start), false);
        while offset < records_end.unwrap_or(window.file_size) {
            let claim = window.get(offset, POSITION_BYTES + PREFIX_BYTES)?.and_then(thinned::claim);
            let found = match claim.filter(|(position, _)| (sound_until..end).contains(position)) {
                Some((position, _)) => window.record(offset + POSITION_BYTES as u64, position)?,
                None => None,
            };
            let Some((record, bytes)) = found else {
                (offset, has_skipped) = (offset + 1, true);
                continue;
            };
            if std::mem::take(&mut has_skipped) {
                take(damage(sound_until..record.span.position, "the bytes fail their checksum"))?;
            }
            (offset, sound_until) = (offset + (POSITION_BYTES + bytes.len()) as u64, record.span.end());
            if record.span.position >= from {
                take(Found::Record(record, bytes))?;
            }
        }
        match records_end {
            None => {
                take(damage(sound_until..end, "the file is cut short, or its directory fails its checksum"))
            }
            Some(_) if has_skipped => take(damage(sound_until..end, "the bytes fail their checksum")),
            Some(_) => Ok(()),
        }
    }
}

/// How far the log had been synced, by the word of the entries after `position`.
fn latest_durable_mark(window: &mut Window, mut position: Position) -> Result<Position, StoreError> {
    let mut durable = Position(0);
    while let Some(header) = window.next_header(position)? {
        (durable, position) = (durable.max(header.durable()), header.start().position);
    }
    Ok(durable)
}
