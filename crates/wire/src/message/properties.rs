//! A message's properties: `name 0x01 value 0x02`, repeated. The last 0x02 may be missing.

pub const TAGS: &str = "TAGS";
pub const KEYS: &str = "KEYS";
/// The message id that applications see.
pub const UNIQUE_ID: &str = "UNIQ_KEY";
pub const DELAY_LEVEL: &str = "DELAY";
pub const TIMER_DELAY_SECONDS: &str = "TIMER_DELAY_SEC";
pub const TIMER_DELAY_MS: &str = "TIMER_DELAY_MS";
pub const TIMER_DELIVER_AT_MS: &str = "TIMER_DELIVER_MS";
pub const HALF_MESSAGE: &str = "TRAN_MSG";
pub const PRODUCER_GROUP: &str = "PGROUP";
pub const CHECK_AFTER_SECONDS: &str = "CHECK_IMMUNITY_TIME_IN_SECONDS";
pub const PRIORITY: &str = "_SYS_MSG_PRIORITY_";
/// On a request and its reply, the id of the client that waits.
pub const REPLY_TO: &str = "REPLY_TO_CLIENT";
/// On a retry or a dead letter, the topic that the message was first sent to.
pub const RETRY_TOPIC: &str = "RETRY_TOPIC";
pub const ORIGIN_ID: &str = "ORIGIN_MESSAGE_ID";
pub const POP_HANDLE: &str = "POP_CK";
pub const CLUSTER: &str = "CLUSTER";
pub const REGION: &str = "MSG_REGION";
pub const TRACE_ON: &str = "TRACE_ON";

const AFTER_NAME: u8 = 1;
const AFTER_VALUE: u8 = 2;

/// The names and values in order. As in Java, an entry with no name or no value is passed over.
pub fn iter(properties: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut start = 0;
    let ends = memchr::memchr_iter(AFTER_VALUE, properties.as_bytes()).chain([properties.len()]);
    ends.filter_map(move |end| {
        let entry = &properties[std::mem::replace(&mut start, end + 1)..end];
        // Names are a few bytes long, so a plain scan beats setting up a vectorised one.
        let split = entry.bytes().position(|byte| byte == AFTER_NAME)?;
        Some((&entry[..split], &entry[split + 1..]))
            .filter(|(name, value)| !name.is_empty() && !value.is_empty())
    })
}

/// The last value of `name`, which is the one that clients see.
pub fn get<'a>(properties: &'a str, name: &str) -> Option<&'a str> {
    let bytes = properties.as_bytes();
    // Looking only at the byte where each name would end passes over most entries untouched.
    let starts = memchr::memrchr_iter(AFTER_VALUE, bytes).map(|at| at + 1).chain([0]);
    starts.filter(|start| bytes.get(start + name.len()) == Some(&AFTER_NAME)).find_map(|start| {
        let rest = &properties[start..].strip_prefix(name)?[1..];
        Some(&rest[..memchr::memchr(AFTER_VALUE, rest.as_bytes()).unwrap_or(rest.len())])
            .filter(|value| !value.is_empty())
    })
}

pub fn push(properties: &mut String, name: &str, value: &str) {
    properties.push_str(name);
    properties.push(AFTER_NAME.into());
    properties.push_str(value);
    properties.push(AFTER_VALUE.into());
}

/// Leaves the property out if it is empty, could not be read back, or would not fit in a record.
pub fn push_if_room(properties: &mut String, name: &str, value: &str) {
    let is_plain = !value.is_empty() && !value.bytes().any(|byte| byte == AFTER_NAME || byte == AFTER_VALUE);
    if is_plain && properties.len() + name.len() + value.len() + 2 <= super::MAX_PROPERTIES_BYTES {
        push(properties, name, value);
    }
}

pub fn without(properties: &str, unwanted: impl Fn(&str) -> bool) -> String {
    let mut kept = String::with_capacity(properties.len());
    iter(properties)
        .filter(|(name, _)| !unwanted(name))
        .for_each(|(name, value)| push(&mut kept, name, value));
    kept
}
