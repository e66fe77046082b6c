//! One entry: all that a group commit wrote. It carries what Raft needs of a log entry, so that a
//! replica can store a leader's bytes as they are, but for its own mark of what is durable.

use std::iter;

use bytes::Bytes;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::record::{self, Content, Record, Span};
use crate::identity::FORMAT_VERSION;
use crate::{EntryIndex, Millis, Position, StoreId};

/// A boundary between entries: the position and index of the entry that follows it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct LogPoint {
    pub position: Position,
    pub index: EntryIndex,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum EntryKind {
    /// Records for the broker to apply.
    Batch = 0,
    /// Nothing; a new leader commits one to learn what is committed.
    Blank = 1,
    /// A change to the set of replicas.
    Membership = 2,
}

/// Who wrote an entry, and when by that node's clock. A node with no peers is leader 0 in term 0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Origin {
    pub term: u64,
    pub leader: u64,
    pub time: Millis,
}

#[derive(Debug, Clone, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct Header {
    /// Comes first, so that recovery can search for entries beyond a damaged one.
    store: U64,
    format_version: u8,
    kind: u8,
    reserved: [u8; 2],
    /// Of the whole entry.
    length: U32,
    term: U64,
    leader: U64,
    index: U64,
    position: U64,
    time: U64,
    /// How far this copy of the log was durable when the entry was written. Whatever is unreadable before
    /// that point was damaged afterwards, not torn by a crash.
    durable: U64,
    /// CRC-32 of the records' own checksums, which ties them to this header without a second pass.
    records_checksum: U32,
    /// CRC-32 of the fields above.
    checksum: U32,
}

pub(super) const HEADER_BYTES: usize = size_of::<Header>();
const _: () = assert!(HEADER_BYTES == 72);

impl Header {
    /// The header at the start of `bytes`, if some store wrote it at `position`.
    pub fn verify(bytes: &[u8], position: Position) -> Option<Self> {
        let (header, _) = Self::read_from_prefix(bytes).ok()?;
        let intact = header.checksum == header.expected_checksum() && header.length() >= HEADER_BYTES;
        let known = header.format_version == FORMAT_VERSION && header.kind <= EntryKind::Membership as u8;
        (intact && known && header.position == position.0).then_some(header)
    }

    /// Whether `entry` is all that was written under this header.
    pub fn is_over(&self, entry: &[u8]) -> bool {
        let position = self.start().position;
        let mut end = position + HEADER_BYTES as u64;
        let intact = raw_records(entry, position).all(|(span, record)| {
            end = span.end();
            Record::verify(record, self.store(), span.position).is_some()
        });
        intact && end == self.end().position && self.records_checksum == records_checksum(entry, position)
    }

    pub fn store(&self) -> StoreId {
        StoreId(self.store.get())
    }

    fn expected_checksum(&self) -> u32 {
        crc32fast::hash(&self.as_bytes()[..HEADER_BYTES - 4])
    }

    pub fn length(&self) -> usize {
        self.length.get() as usize
    }

    pub fn durable(&self) -> Position {
        Position(self.durable.get())
    }

    pub fn origin(&self) -> Origin {
        Origin { term: self.term.get(), leader: self.leader.get(), time: Millis(self.time.get()) }
    }

    pub fn start(&self) -> LogPoint {
        LogPoint { position: Position(self.position.get()), index: EntryIndex(self.index.get()) }
    }

    pub fn end(&self) -> LogPoint {
        let LogPoint { position, index } = self.start();
        LogPoint { position: position + self.length() as u64, index: index + 1 }
    }
}

/// What a header says besides describing the records.
pub struct Stamp {
    pub store: StoreId,
    pub kind: EntryKind,
    pub origin: Origin,
    pub start: LogPoint,
}

/// A whole entry whose checksums hold. Cloning shares the bytes.
#[derive(Debug, Clone)]
pub struct Entry(Bytes);

/// Each copy has its own mark of what is durable.
impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        let ((header, records), (others, other_records)) =
            (self.parts(Position(0)), other.parts(Position(0)));
        header.as_bytes() == others.as_bytes() && records == other_records
    }
}

impl Entry {
    /// Fills in the header of `bytes`, which is room for one followed by stamped records.
    pub(super) fn seal(mut bytes: Vec<u8>, stamp: &Stamp) -> Self {
        let mut header = Header {
            store: stamp.store.0.into(),
            format_version: FORMAT_VERSION,
            kind: stamp.kind as u8,
            reserved: [0; 2],
            length: u32::try_from(bytes.len()).expect("a batch is far under 4 GiB").into(),
            term: stamp.origin.term.into(),
            leader: stamp.origin.leader.into(),
            index: stamp.start.index.0.into(),
            position: stamp.start.position.0.into(),
            time: stamp.origin.time.0.into(),
            durable: 0.into(),
            records_checksum: records_checksum(&bytes, stamp.start.position).into(),
            checksum: 0.into(),
        };
        header.checksum = header.expected_checksum().into();
        bytes[..HEADER_BYTES].copy_from_slice(header.as_bytes());
        Self(bytes.into())
    }

    /// The entry, if `bytes` is all that was written under `header`.
    pub(super) fn verify(header: &Header, bytes: Vec<u8>) -> Option<Self> {
        header.is_over(&bytes).then(|| Self(bytes.into()))
    }

    /// Takes a sound entry of this store off the front of `bytes`.
    pub fn split(bytes: &mut Bytes, store: StoreId) -> Option<Self> {
        let position = Header::ref_from_prefix(bytes).ok()?.0.start().position;
        let header = Header::verify(bytes, position).filter(|header| header.store() == store)?;
        header.is_over(bytes.get(..header.length())?).then(|| Self(bytes.split_to(header.length())))
    }

    /// The header and the records, for a log that is durable up to `durable`.
    pub(super) fn parts(&self, durable: Position) -> (Header, &[u8]) {
        let mut header = Header { durable: durable.0.into(), ..self.header().clone() };
        header.checksum = header.expected_checksum().into();
        (header, &self.0[HEADER_BYTES..])
    }

    fn header(&self) -> &Header {
        Header::ref_from_bytes(&self.0[..HEADER_BYTES]).expect("the size is exact")
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn start(&self) -> LogPoint {
        self.header().start()
    }

    pub fn end(&self) -> LogPoint {
        self.header().end()
    }

    pub fn kind(&self) -> EntryKind {
        [EntryKind::Batch, EntryKind::Blank, EntryKind::Membership][usize::from(self.header().kind)]
    }

    pub fn origin(&self) -> Origin {
        self.header().origin()
    }

    /// The replicas that a membership entry names.
    pub fn members(&self) -> Option<&[u8]> {
        match (self.kind() == EntryKind::Membership).then(|| self.records().next())??.content {
            Content::Members(members) => Some(members),
            _ => None,
        }
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        raw_records(&self.0, self.start().position)
            .map(|(span, record)| Record::parse(record, span.position).expect("the entry is verified"))
    }
}

/// Stops early at a length that cannot be right.
pub(super) fn raw_records(entry: &[u8], start: Position) -> impl Iterator<Item = (Span, &[u8])> {
    let mut rest = &entry[HEADER_BYTES..];
    iter::from_fn(move || {
        let position = start + (entry.len() - rest.len()) as u64;
        let length = record::claimed_length(rest)?;
        Some((Span { position, length }, rest.split_off(..length as usize)?))
    })
}

fn records_checksum(entry: &[u8], start: Position) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    raw_records(entry, start).for_each(|(_, record)| hasher.update(record::stored_checksum(record)));
    hasher.finalize()
}
