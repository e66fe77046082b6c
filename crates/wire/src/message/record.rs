//! The record layout that pull responses concatenate.

use std::net::SocketAddrV4;

use bytes::BufMut;

use crate::cursor::Cursor;

/// The record holds the topic's length in a signed byte.
pub const MAX_TOPIC_BYTES: usize = i8::MAX as usize;
/// The record holds the properties' length in a signed 16-bit integer.
pub const MAX_PROPERTIES_BYTES: usize = i16::MAX as usize;

const MAGIC: u32 = 0xDAA3_20A7;
/// Everything but the bytes of the body, the topic and the properties.
const FIXED_BYTES: usize = 91;
const POSITION_AT: usize = 28;
const RECONSUME_TIMES_AT: usize = 72;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the bytes are not a message record")]
pub struct MalformedRecord;

/// A body with its checksum, which is worked out once and then travels with it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Payload<'a> {
    bytes: &'a [u8],
    checksum: u32,
}

impl<'a> Payload<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, checksum: crc32fast::hash(bytes) & 0x7FFF_FFFF }
    }

    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Message<'a> {
    pub topic: &'a str,
    pub queue: u32,
    pub queue_offset: u64,
    /// Where the record lies in the broker's log. Clients name a message by this alone.
    pub position: u64,
    /// The application's own flag.
    pub flag: i32,
    pub sys_flag: i32,
    pub born_at_ms: u64,
    pub born_host: SocketAddrV4,
    pub stored_at_ms: u64,
    pub store_host: SocketAddrV4,
    pub reconsume_times: u32,
    pub body: Payload<'a>,
    pub properties: &'a str,
}

impl<'a> Message<'a> {
    pub fn encoded_len(&self) -> usize {
        FIXED_BYTES + self.body.bytes.len() + self.topic.len() + self.properties.len()
    }

    /// Appends the record.
    ///
    /// # Panics
    /// If the topic or the properties are too long, since clients would skip the record in silence.
    pub fn encode(&self, out: &mut Vec<u8>) {
        assert!(self.topic.len() <= MAX_TOPIC_BYTES && self.properties.len() <= MAX_PROPERTIES_BYTES);
        let mut head = [0; FIXED_BYTES - 3];
        let mut fields = &mut head[..];
        fields.put_u32(self.encoded_len() as u32);
        fields.put_u32(MAGIC);
        fields.put_u32(self.body.checksum);
        fields.put_u32(self.queue);
        fields.put_i32(self.flag);
        fields.put_u64(self.queue_offset);
        fields.put_u64(self.position);
        fields.put_i32(self.sys_flag);
        for (time, host) in [(self.born_at_ms, self.born_host), (self.stored_at_ms, self.store_host)] {
            fields.put_u64(time);
            fields.put_slice(&host_bytes(host));
        }
        fields.put_u32(self.reconsume_times);
        fields.put_u64(0); // The position of a prepared transaction.
        fields.put_u32(self.body.bytes.len() as u32);

        out.extend_from_slice(&head);
        out.extend_from_slice(self.body.bytes);
        out.push(self.topic.len() as u8);
        out.extend_from_slice(self.topic.as_bytes());
        out.extend_from_slice(&(self.properties.len() as u16).to_be_bytes());
        out.extend_from_slice(self.properties.as_bytes());
    }

    /// Sets the position of a record that was encoded before its place in the log was known.
    pub fn stamp_position(record: &mut [u8], position: u64) {
        record[POSITION_AT..POSITION_AT + 8].copy_from_slice(&position.to_be_bytes());
    }

    /// Raises the count of a record that is being delivered again.
    pub fn add_reconsume_times(record: &mut [u8], more: u32) {
        let count = record[RECONSUME_TIMES_AT..].first_chunk_mut().expect("the record is whole");
        *count = u32::from_be_bytes(*count).saturating_add(more).to_be_bytes();
    }

    /// Takes the first record off `bytes`.
    pub fn split(bytes: &mut &'a [u8]) -> Result<Self, MalformedRecord> {
        let length = Cursor(bytes).u32().ok_or(MalformedRecord)?;
        let record = bytes.split_off(..length as usize).ok_or(MalformedRecord)?;
        Self::decode(Cursor(record)).ok_or(MalformedRecord)
    }

    fn decode(mut record: Cursor<'a>) -> Option<Self> {
        let (_length, magic, checksum) = (record.u32()?, record.u32()?, record.u32()?);
        let (queue, flag) = (record.u32()?, record.i32()?);
        let (queue_offset, position, sys_flag) = (record.u64()?, record.u64()?, record.i32()?);
        let (born_at_ms, born_host) = (record.u64()?, read_host(&mut record)?);
        let (stored_at_ms, store_host) = (record.u64()?, read_host(&mut record)?);
        let (reconsume_times, _prepared) = (record.u32()?, record.u64()?);
        let message = Self {
            queue,
            queue_offset,
            position,
            flag,
            sys_flag,
            born_at_ms,
            born_host,
            stored_at_ms,
            store_host,
            reconsume_times,
            body: Payload { bytes: record.sized(Cursor::i32)?, checksum },
            topic: record.text(Cursor::i8)?,
            properties: record.text(Cursor::i16)?,
        };
        (magic == MAGIC && record.0.is_empty()).then_some(message)
    }
}

/// The address, then the port widened to 32 bits.
pub(super) fn host_bytes(host: SocketAddrV4) -> [u8; 8] {
    (u64::from(host.ip().to_bits()) << 32 | u64::from(host.port())).to_be_bytes()
}

fn read_host(record: &mut Cursor) -> Option<SocketAddrV4> {
    Some(SocketAddrV4::new(record.u32()?.into(), record.u32()?.try_into().ok()?))
}
