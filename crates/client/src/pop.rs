use std::time::Duration;

use apogee_wire::code::{request, response};

use crate::pull::Messages;
use crate::{Connection, Error, Response, now_ms};

/// A group with no offset begins at the queue's start.
#[derive(Debug, Clone, Copy)]
pub struct Pop<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub queue: u32,
    pub max_messages: u32,
    /// A message that is not acknowledged within this time is delivered again.
    pub invisible: Duration,
    /// How long the broker may wait for a message.
    pub wait: Duration,
}

pub struct Popped<'a> {
    pub messages: Messages<'a>,
    pub lease: Lease,
}

/// What the broker needs to hear again with each ack.
#[derive(Debug, Clone, Copy, Default)]
pub struct Lease {
    popped_at_ms: u64,
    revive_queue: i32,
}

impl Connection {
    /// Queues a POP.
    pub fn pop(&mut self, opaque: i32, pop: Pop) {
        self.request(request::POP, opaque)
            .text("consumerGroup", pop.group)
            .text("topic", pop.topic)
            .number("queueId", pop.queue)
            .number("maxMsgNums", pop.max_messages)
            .number("invisibleTime", pop.invisible.as_millis())
            .number("pollTime", pop.wait.as_millis())
            .number("bornTime", now_ms())
            .number("initMode", 0)
            .text("expType", "TAG")
            .text("exp", "*")
            .text("order", "false")
            .finish();
    }

    /// Queues the ack of the message at `offset`, from a POP whose first message was at `first`.
    pub fn ack(&mut self, opaque: i32, pop: Pop, lease: Lease, broker_name: &str, [first, offset]: [u64; 2]) {
        let (Lease { popped_at_ms, revive_queue }, invisible_ms) = (lease, pop.invisible.as_millis());
        let handle = format!(
            "{first} {popped_at_ms} {invisible_ms} {revive_queue} 0 {broker_name} {} {offset}",
            pop.queue
        );
        self.request(request::ACK, opaque)
            .text("consumerGroup", pop.group)
            .text("topic", pop.topic)
            .number("queueId", pop.queue)
            .number("offset", offset)
            .text("extraInfo", &handle)
            .finish();
    }
}

impl<'a> Response<'a> {
    pub fn popped(&self) -> Result<Popped<'a>, Error> {
        if matches!(self.header.code, response::NOTHING_TO_POP | response::NOTHING_NEW) {
            return Ok(Popped { messages: Messages(&[]), lease: Lease::default() });
        }
        self.check()?;
        let fields = &self.header.fields;
        let lease =
            Lease { popped_at_ms: fields.required("popTime")?, revive_queue: fields.required("reviveQid")? };
        Ok(Popped { messages: Messages(self.body), lease })
    }
}
