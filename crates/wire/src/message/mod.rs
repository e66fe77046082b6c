//! A message as consumers decode it, and the pieces that it is made of.

mod batch;
mod id;
pub mod properties;
mod record;

pub use batch::{BatchItem, MalformedBatch};
pub use id::OffsetId;
pub use record::{MAX_PROPERTIES_BYTES, MAX_TOPIC_BYTES, MalformedRecord, Message, Payload};

/// Bits of a message's `sysFlag`.
pub mod sys_flag {
    /// Non-zero for any message that belongs to a transaction.
    pub const TRANSACTION: i32 = 0xC;
    pub const PREPARED: i32 = 4;
    pub const COMMITTED: i32 = 8;
    pub const ROLLED_BACK: i32 = 12;
    /// The born host or the store host is IPv6. Java before 4.6.0 misreads such a record.
    pub const IPV6_HOSTS: i32 = 0x30;
}
