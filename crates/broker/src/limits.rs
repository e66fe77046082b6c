//! The bounds on what clients can make the broker hold. A request past one is refused.

use apogee_store::message;

pub const TOPICS: usize = 200_000;
pub const QUEUES_PER_TOPIC: u32 = 4096;
pub const GROUPS: usize = 100_000;
pub const TOPICS_PER_GROUP: usize = 10_000;
pub const LOCKS_PER_GROUP: usize = 100_000;
pub const PRODUCER_GROUPS_PER_CONNECTION: usize = 10_000;

pub const TOPIC_NAME_BYTES: usize = message::MAX_TOPIC_BYTES;
/// Leaves room for the prefix of the group's retry topic.
pub const GROUP_NAME_BYTES: usize = 120;
pub const CLIENT_ID_BYTES: usize = 1024;
pub const EXPRESSION_BYTES: usize = 32 << 10;
pub const EXPRESSION_DEPTH: usize = 64;

/// The most that `maxMessageSize` may be: a pull's reply must fit in a frame.
pub const BODY_BYTES: usize = 15 << 20;
/// Leaves room for the properties that a retry adds, so that no message is too big to retry.
pub const PROPERTIES_BYTES: usize = message::MAX_PROPERTIES_BYTES - 511;
/// More than fit in 4 MiB once each has its id.
pub const MESSAGES_PER_SEND: usize = 65_536;

pub const DELAY_MS: u64 = 400 * 24 * 3_600_000;
/// Delayed messages and retries that are not due yet.
pub const HELD_MESSAGES: usize = 200_000_000;
pub const OPEN_TRANSACTIONS: usize = 1_000_000;

pub const INVISIBLE_MS: u64 = 7 * 24 * 3_600_000;
/// For one group. Past it, a POP gets only messages whose lease has run out.
pub const LEASES_PER_QUEUE: usize = 65_536;

pub const MESSAGES_PER_PULL: usize = 1024;
/// A pull's first message is returned whatever its size.
pub const BYTES_PER_PULL: usize = 1 << 20;
/// Bounds the time that one filtered pull keeps the broker busy.
pub const SCANNED_PER_PULL: u64 = 32_768;

/// Once the open batch is this big, senders wait for the disk.
pub const BATCH_BYTES: usize = 8 << 20;
/// Messages, or keys. This bounds the memory of a stream of small messages or timers.
pub const UNSAVED_ENTRIES: usize = 400_000;
