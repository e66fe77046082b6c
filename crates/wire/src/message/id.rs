//! The id that says where a message is stored.

use std::fmt;
use std::net::SocketAddrV4;

use super::record::host_bytes;

/// RocketMQ's `offsetMsgId`: the store host and the log position in upper-case hex.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OffsetId([u8; 32]);

impl OffsetId {
    pub fn new(store_host: SocketAddrV4, position: u64) -> Self {
        const DIGITS: &[u8; 16] = b"0123456789ABCDEF";
        let bytes = [host_bytes(store_host), position.to_be_bytes()];
        let mut text = [0; 32];
        for (pair, byte) in text.as_chunks_mut().0.iter_mut().zip(bytes.as_flattened()) {
            *pair = [DIGITS[usize::from(byte >> 4)], DIGITS[usize::from(byte & 0xF)]];
        }
        Self(text)
    }

    /// The position that an id names.
    pub fn position_of(id: &str) -> Option<u64> {
        u64::from_str_radix(id.get(id.len().checked_sub(16)?..)?, 16).ok()
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("hex digits are ASCII")
    }
}

impl fmt::Display for OffsetId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}
