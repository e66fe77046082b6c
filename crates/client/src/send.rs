use std::time::SystemTime;

use apogee_wire::code::request;

use crate::{Connection, Error, Response};

/// The header of a send.
#[derive(Debug, Clone, Copy)]
pub struct Outgoing<'a> {
    pub group: &'a str,
    pub broker_name: &'a str,
    pub topic: &'a str,
    pub queue: u32,
    pub properties: &'a str,
    /// The body is a series of [`apogee_wire::message::BatchItem`]s.
    pub batch: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Acknowledgement {
    pub queue: u32,
    /// Of the first message.
    pub offset: u64,
}

impl Connection {
    /// Queues a send with the fields that the Java client gives it. `body` appends the body.
    pub fn send(&mut self, opaque: i32, message: Outgoing, body: impl FnOnce(&mut Vec<u8>)) {
        let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        self.request(if message.batch { request::SEND_BATCH } else { request::SEND_COMPACT }, opaque)
            .text("a", message.group)
            .text("b", message.topic)
            .text("c", "TBW102")
            .number("d", 4)
            .number("e", message.queue)
            .number("f", 0)
            .number("g", now_ms)
            .number("h", 0)
            .text("i", message.properties)
            .number("j", 0)
            .text("k", "false")
            .text("m", if message.batch { "true" } else { "false" })
            .text("n", message.broker_name)
            .body(body);
    }
}

impl Response<'_> {
    pub fn acknowledgement(&self) -> Result<Acknowledgement, Error> {
        self.check()?;
        let fields = &self.header.fields;
        Ok(Acknowledgement { queue: fields.required("queueId")?, offset: fields.required("queueOffset")? })
    }
}
