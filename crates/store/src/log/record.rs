//! One record: a private envelope, then either a message or a fact.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::message::Message;
use crate::{Millis, Position, StoreId, TopicId};

/// Where a whole record lies in the log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Span {
    pub position: Position,
    pub length: u32,
}

impl Span {
    pub(crate) fn end(&self) -> Position {
        self.position + u64::from(self.length)
    }
}

/// What the broker knows of a message and its consumers do not see.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Envelope {
    pub topic: TopicId,
    /// Lets a filter pass over the message without reading it.
    pub tag_hash: u32,
    pub placement: Placement,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    /// In its queue.
    Queued,
    /// In no queue until it is due.
    Held { due: Millis },
    /// In its queue, as the copy of a held message. One record both delivers the message and ends
    /// the hold, so no crash can do one without the other.
    Released(Hold),
}

/// A held message. Holds sort in the order that they end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Hold {
    pub due: Millis,
    pub position: Position,
}

impl Hold {
    /// The due time of a message that waits for a decision, not for the clock.
    pub const UNDECIDED: Millis = Millis(u64::MAX);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Content<'a> {
    Message(Envelope, Message<'a>),
    /// The hold ends, and its message is never delivered.
    Dropped(Hold),
    /// Anything else that the broker must remember, in the broker's own encoding.
    Fact(&'a [u8]),
    /// The replicas from here on, in the server's own encoding.
    Members(&'a [u8]),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Record<'a> {
    pub span: Span,
    pub content: Content<'a>,
}

const FACT: u8 = 0;
const QUEUED: u8 = 1;
const HELD: u8 = 2;
const RELEASED: u8 = 3;
const DROPPED: u8 = 4;
const MEMBERS: u8 = 5;

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Prefix {
    /// CRC-32 of the rest of the record, so that it can be checked without the entry around it. The
    /// seed is its position and the store's id: it holds nowhere else, and no client can work it out.
    checksum: U32,
    /// Of the whole record.
    length: U32,
    kind: u8,
    /// Where the message or fact begins, which leaves room for the envelope to gain fields.
    content_at: u8,
}

/// Follows the prefix in a message's record. A held message adds its due time, and a released one
/// its hold's due time and position, each as a little-endian `u64`.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct MessageFields {
    topic: U32,
    tag_hash: U32,
}

pub(super) const PREFIX_BYTES: usize = size_of::<Prefix>();
/// No record is longer, since a message arrives in one frame and gains little on the way.
const MAX_RECORD_BYTES: u32 = 17 << 20;
const CHECKSUM_BYTES: usize = 4;
const _: () = assert!(PREFIX_BYTES == 10 && size_of::<MessageFields>() == 8);

fn write_prefix(out: &mut Vec<u8>, kind: u8, content_at: usize, content_length: usize) {
    let length = u32::try_from(content_at + content_length).expect("a record is far under 4 GiB").into();
    out.extend_from_slice(
        Prefix { checksum: 0.into(), length, kind, content_at: content_at as u8 }.as_bytes(),
    );
}

/// Appends a record that lacks only its [`stamp`].
pub(super) fn write_message(out: &mut Vec<u8>, envelope: Envelope, message: &Message) {
    let (kind, placement): (u8, &[U64]) = match envelope.placement {
        Placement::Queued => (QUEUED, &[]),
        Placement::Held { due } => (HELD, &[due.0.into()]),
        Placement::Released(hold) => (RELEASED, &[hold.due.0.into(), hold.position.0.into()]),
    };
    let fields = MessageFields { topic: envelope.topic.0.into(), tag_hash: envelope.tag_hash.into() };
    write_prefix(
        out,
        kind,
        PREFIX_BYTES + size_of_val(&fields) + size_of_val(placement),
        message.encoded_len(),
    );
    out.extend_from_slice(fields.as_bytes());
    out.extend_from_slice(placement.as_bytes());
    message.encode(out);
}

/// Appends a record that lacks only its [`stamp`].
pub(super) fn write_fact(out: &mut Vec<u8>, fact: &[u8]) {
    write_prefix(out, FACT, PREFIX_BYTES, fact.len());
    out.extend_from_slice(fact);
}

/// Appends a record that lacks only its [`stamp`].
pub(super) fn write_dropped(out: &mut Vec<u8>, hold: Hold) {
    let words: [U64; 2] = [hold.due.0.into(), hold.position.0.into()];
    write_prefix(out, DROPPED, PREFIX_BYTES, size_of_val(&words));
    out.extend_from_slice(words.as_bytes());
}

/// Appends a record that lacks only its [`stamp`].
pub(super) fn write_members(out: &mut Vec<u8>, members: &[u8]) {
    write_prefix(out, MEMBERS, PREFIX_BYTES, members.len());
    out.extend_from_slice(members);
}

/// Ties a record to its place in the log.
pub(super) fn stamp(record: &mut [u8], store: StoreId, position: Position) {
    let &Prefix { kind, content_at, .. } = prefix(record).expect("we wrote this record");
    if matches!(kind, QUEUED | HELD | RELEASED) {
        Message::stamp_position(&mut record[content_at.into()..], position.0);
    }
    let checksum = checksum(record, store, position);
    record[..CHECKSUM_BYTES].copy_from_slice(&checksum.to_le_bytes());
}

fn checksum(record: &[u8], store: StoreId, position: Position) -> u32 {
    let seed = position.0 ^ store.0;
    let mut hasher = crc32fast::Hasher::new_with_initial((seed ^ seed >> 32) as u32);
    hasher.update(&record[CHECKSUM_BYTES..]);
    hasher.finalize()
}

fn prefix(bytes: &[u8]) -> Option<&Prefix> {
    Prefix::ref_from_prefix(bytes).ok().map(|(prefix, _)| prefix)
}

/// The length that the record at the start of `bytes` claims, if that could be true.
pub(super) fn claimed_length(bytes: &[u8]) -> Option<u32> {
    let &Prefix { length, kind, content_at, .. } = prefix(bytes)?;
    let fits = (PREFIX_BYTES..=length.get() as usize).contains(&content_at.into());
    (fits && kind <= MEMBERS && length <= MAX_RECORD_BYTES).then_some(length.get())
}

/// The checksum as stored, which in turn goes into the entry's.
pub(super) fn stored_checksum(record: &[u8]) -> &[u8] {
    &record[..CHECKSUM_BYTES]
}

/// Whether `record` is exactly what was written at `position`.
pub(super) fn is_intact(record: &[u8], store: StoreId, position: Position) -> bool {
    claimed_length(record) == Some(record.len() as u32)
        && stored_checksum(record) == checksum(record, store, position).to_le_bytes()
}

/// An intact record without its envelope.
pub(super) fn content_bytes(record: &[u8]) -> &[u8] {
    &record[prefix(record).expect("the record is intact").content_at.into()..]
}

impl<'a> Record<'a> {
    /// The hold that the record begins or ends, and whether it begins it.
    pub fn hold(&self) -> Option<(Hold, bool)> {
        match self.content {
            Content::Message(Envelope { placement: Placement::Held { due }, .. }, _) => {
                Some((Hold { due, position: self.span.position }, true))
            }
            Content::Message(Envelope { placement: Placement::Released(hold), .. }, _)
            | Content::Dropped(hold) => Some((hold, false)),
            _ => None,
        }
    }

    /// The record, if `bytes` is exactly what was written at `position`.
    pub(super) fn verify(bytes: &'a [u8], store: StoreId, position: Position) -> Option<Self> {
        is_intact(bytes, store, position).then(|| Self::parse(bytes, position))?
    }

    /// Reads an intact record.
    pub(super) fn parse(bytes: &'a [u8], position: Position) -> Option<Self> {
        Some(Self { span: Span { position, length: bytes.len() as u32 }, content: Content::parse(bytes)? })
    }
}

impl<'a> Content<'a> {
    fn parse(record: &'a [u8]) -> Option<Self> {
        let (prefix, rest) = Prefix::ref_from_prefix(record).ok()?;
        let mut content = content_bytes(record);
        let word =
            |bytes: &[u8], index: usize| bytes.as_chunks().0.get(index).copied().map(u64::from_le_bytes);
        let hold = |bytes| Some(Hold { due: Millis(word(bytes, 0)?), position: Position(word(bytes, 1)?) });
        match prefix.kind {
            FACT => return Some(Self::Fact(content)),
            MEMBERS => return Some(Self::Members(content)),
            DROPPED => return hold(content).map(Self::Dropped),
            _ => {}
        }
        let (fields, rest) = MessageFields::ref_from_prefix(rest).ok()?;
        let placement = match prefix.kind {
            QUEUED => Placement::Queued,
            HELD => Placement::Held { due: Millis(word(rest, 0)?) },
            RELEASED => Placement::Released(hold(rest)?),
            _ => return None,
        };
        let envelope =
            Envelope { topic: TopicId(fields.topic.get()), tag_hash: fields.tag_hash.get(), placement };
        Some(Self::Message(envelope, Message::split(&mut content).ok()?))
    }
}
