//! Which names are legal, and the names that mean something.

use crate::error::{quoted, refuse};
use crate::{Refusal, limits};

const RETRY_PREFIX: &str = "%RETRY%";
const DEAD_LETTER_PREFIX: &str = "%DLQ%";
const REPLY_SUFFIX: &str = "_REPLY_TOPIC";
const _: () = assert!(RETRY_PREFIX.len() + limits::GROUP_NAME_BYTES <= limits::TOPIC_NAME_BYTES);

/// A producer that finds no route for its topic borrows the route of one of these, and its first
/// send creates the topic. Client 4.3.0 uses the second name.
pub const TEMPLATE_TOPICS: [&str; 2] = ["TBW102", "AUTO_CREATE_TOPIC_KEY"];

/// Where clients write traces unless told otherwise. Tools look there before anything has been written.
pub const TRACE_TOPIC: &str = "RMQ_SYS_TRACE_TOPIC";

/// The group under which RocketMQ's own tools read messages. It exists without being created.
pub const TOOLS_GROUP: &str = "TOOLS_CONSUMER";

pub fn retry_topic(group: &str) -> String {
    format!("{RETRY_PREFIX}{group}")
}

pub fn dead_letter_topic(group: &str) -> String {
    format!("{DEAD_LETTER_PREFIX}{group}")
}

/// The group whose retries `topic` holds.
pub fn retrying_group(topic: &str) -> Option<&str> {
    topic.strip_prefix(RETRY_PREFIX)
}

pub fn holds_dead_letters(topic: &str) -> bool {
    topic.starts_with(DEAD_LETTER_PREFIX)
}

/// Whether the broker itself makes this topic for a group.
pub fn belongs_to_a_group(topic: &str) -> bool {
    topic.starts_with(RETRY_PREFIX) || holds_dead_letters(topic)
}

pub fn check_topic(name: &str) -> Result<(), Refusal> {
    check("topic", name, limits::TOPIC_NAME_BYTES)
}

pub fn check_group(name: &str) -> Result<(), Refusal> {
    check("group", name, limits::GROUP_NAME_BYTES)
}

/// No topic is named after it, so it may be as long as clients allow.
pub fn check_producer_group(name: &str) -> Result<(), Refusal> {
    check("producer group", name, 255)
}

/// Responders need a route for this, though replies go straight to the client that waits.
pub fn is_reply_topic(topic: &str, cluster: &str) -> bool {
    topic.strip_suffix(REPLY_SUFFIX) == Some(cluster)
}

pub fn reply_topic(cluster: &str) -> String {
    format!("{cluster}{REPLY_SUFFIX}")
}

fn check(kind: &str, name: &str, limit: usize) -> Result<(), Refusal> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"%|_-".contains(&byte);
    if name.is_empty() || name.len() > limit || !name.bytes().all(legal) {
        let name = quoted(name);
        refuse!(
            BadArgument,
            "{name} is not a legal {kind} name; use 1 to {limit} of a-z, A-Z, 0-9, %, |, _ and -"
        );
    }
    Ok(())
}
