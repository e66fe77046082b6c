//! Where an answer's messages come from.

use std::ops::Range;

use apogee_broker::limits;
use apogee_store::{LogReader, Position, Span, StoreError, Wait};

/// The messages that a filter has just read and wants, so that they need not be read again.
#[derive(Default)]
pub struct Accepted {
    /// Ascending.
    places: Vec<(Position, Range<usize>)>,
    bytes: Vec<u8>,
}

impl Accepted {
    pub fn cleared(&mut self) -> &mut Self {
        self.places.clear();
        self.bytes.clear();
        self
    }

    /// What no answer has room for is not kept.
    pub(super) fn keep(&mut self, position: Position, record: &[u8]) {
        let range = self.bytes.len()..self.bytes.len() + record.len();
        if range.end <= limits::BYTES_PER_PULL {
            self.bytes.extend_from_slice(record);
            self.places.push((position, range));
        }
    }

    fn get(&self, position: Position) -> Option<&[u8]> {
        let place = self.places.binary_search_by_key(&position, |(position, _)| *position).ok()?;
        Some(&self.bytes[self.places[place].1.clone()])
    }
}

#[derive(Clone, Copy)]
pub struct Records<'a> {
    pub accepted: &'a Accepted,
    pub reader: &'a LogReader,
    pub wait: Wait,
}

impl Records<'_> {
    /// As [`LogReader::visit`].
    pub fn visit(self, mut spans: &[Span], mut take: impl FnMut(&[u8])) -> Result<bool, StoreError> {
        while let Some(record) = spans.first().and_then(|span| self.accepted.get(span.position)) {
            take(record);
            spans = &spans[1..];
        }
        self.reader.visit(spans, self.wait, take)
    }
}
