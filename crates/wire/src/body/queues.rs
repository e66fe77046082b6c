//! Bodies about who reads which queue.

use serde::{Deserialize, Deserializer, Serialize};

use super::bounded::Limit;
use super::{IntegerKeys, write_json};

/// As many as a group can hold locks on.
const QUEUES: Limit = Limit { most: 100_000, of: "queues", fix: "spread them over more groups" };
const ACKS: Limit = Limit { most: Acks::MAX_MESSAGES, of: "acks", fix: "split the batch" };

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Queue {
    pub broker_name: String,
    /// In an assignment, -1 stands for any of the topic's queues.
    pub queue_id: i32,
    pub topic: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LockRequest {
    pub consumer_group: String,
    pub client_id: String,
    #[serde(default, deserialize_with = "queues")]
    pub mq_set: Vec<Queue>,
}

fn queues<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Queue>, D::Error> {
    QUEUES.read(deserializer)
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Locked {
    #[serde(rename = "lockOKMQSet")]
    pub queues: Vec<Queue>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Mode {
    Pull,
    Pop,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConsumeMode {
    pub topic: String,
    pub consumer_group: String,
    pub mode: Mode,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AssignmentQuery {
    pub topic: String,
    pub consumer_group: String,
    pub client_id: String,
    pub strategy_name: String,
    pub message_model: String,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Assignments {
    pub message_queue_assignments: Vec<Assignment>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    pub message_queue: Queue,
    pub mode: Mode,
}

#[derive(Debug, Deserialize)]
pub struct Acks {
    #[serde(deserialize_with = "acks")]
    pub acks: Vec<BatchAck>,
}

impl Acks {
    /// What one batch may acknowledge.
    pub const MAX_MESSAGES: usize = 65_536;
}

fn acks<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<BatchAck>, D::Error> {
    ACKS.read(deserializer)
}

/// Acknowledges some of what one POP took from one queue.
#[derive(Debug, Deserialize)]
pub struct BatchAck {
    #[serde(rename = "c")]
    pub group: String,
    #[serde(rename = "t")]
    pub topic: String,
    #[serde(rename = "q")]
    pub queue: u32,
    #[serde(rename = "so")]
    pub start_offset: u64,
    #[serde(rename = "pt")]
    pub popped_at_ms: u64,
    /// Base64 of a little-endian bit set, whose bit 0 is the start offset.
    #[serde(rename = "b")]
    pub bits: String,
}

/// Appends `{"offsetTable":{QUEUE:offset,...}}`, whose keys are objects, as only fastjson allows.
pub fn write_offset_table(out: &mut Vec<u8>, offsets: impl Iterator<Item = (Queue, u64)>) {
    out.extend_from_slice(br#"{"offsetTable":{"#);
    for (number, (queue, offset)) in offsets.enumerate() {
        out.extend((number > 0).then_some(b','));
        write_json(out, &queue, IntegerKeys::Quoted);
        out.push(b':');
        write_json(out, &offset, IntegerKeys::Quoted);
    }
    out.extend_from_slice(b"}}");
}
