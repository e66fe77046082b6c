//! The body of a batch send: several messages for one queue.

use bytes::BufMut;

use crate::cursor::Cursor;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the batch holds a message that is cut short or whose properties are not UTF-8")]
pub struct MalformedBatch;

/// `i32 size | i32 0 | i32 0 | i32 flag | i32 + body | i16 + properties`
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BatchItem<'a> {
    pub flag: i32,
    pub body: &'a [u8],
    pub properties: &'a str,
}

impl<'a> BatchItem<'a> {
    const FIXED_BYTES: usize = 22;

    /// Takes the first item off `bytes`.
    pub fn split(bytes: &mut &'a [u8]) -> Result<Self, MalformedBatch> {
        let mut cursor = Cursor(bytes);
        let item = Self::decode(&mut cursor).ok_or(MalformedBatch)?;
        *bytes = cursor.0;
        Ok(item)
    }

    fn decode(bytes: &mut Cursor<'a>) -> Option<Self> {
        let _size_magic_and_checksum = bytes.array::<12>()?;
        Some(Self {
            flag: bytes.i32()?,
            body: bytes.sized(Cursor::i32)?,
            properties: bytes.text(Cursor::i16)?,
        })
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32((Self::FIXED_BYTES + self.body.len() + self.properties.len()) as u32);
        out.put_u64(0);
        out.put_i32(self.flag);
        out.put_u32(self.body.len() as u32);
        out.put_slice(self.body);
        out.put_u16(self.properties.len() as u16);
        out.put_slice(self.properties.as_bytes());
    }
}
