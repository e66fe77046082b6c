use apogee_wire::code::request;
use apogee_wire::message::{OffsetId, sys_flag};

use crate::{Connection, Error, Response, now_ms};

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
    /// A half message, whose properties must say so too.
    pub transactional: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Acknowledgement {
    pub queue: u32,
    /// Of the first message.
    pub offset: u64,
    /// Of the last message.
    pub position: u64,
}

impl Connection {
    /// Queues a send with the fields that the Java client gives it. `body` appends the body.
    pub fn send(&mut self, opaque: i32, message: Outgoing, body: impl FnOnce(&mut Vec<u8>)) {
        self.request(if message.batch { request::SEND_BATCH } else { request::SEND_COMPACT }, opaque)
            .text("a", message.group)
            .text("b", message.topic)
            .text("c", "TBW102")
            .number("d", 4)
            .number("e", message.queue)
            .number("f", if message.transactional { sys_flag::PREPARED } else { 0 })
            .number("g", now_ms())
            .number("h", 0)
            .text("i", message.properties)
            .number("j", 0)
            .text("k", "false")
            .text("m", if message.batch { "true" } else { "false" })
            .text("n", message.broker_name)
            .body(body);
    }

    /// Queues the commit of a half message.
    pub fn commit(&mut self, opaque: i32, group: &str, topic: &str, half: Acknowledgement) {
        self.end_transaction(opaque, group, topic, half, sys_flag::COMMITTED);
    }

    /// Queues the rollback of a half message.
    pub fn roll_back(&mut self, opaque: i32, group: &str, topic: &str, half: Acknowledgement) {
        self.end_transaction(opaque, group, topic, half, sys_flag::ROLLED_BACK);
    }

    fn end_transaction(
        &mut self,
        opaque: i32,
        group: &str,
        topic: &str,
        half: Acknowledgement,
        decision: i32,
    ) {
        self.request(request::END_TRANSACTION, opaque)
            .text("producerGroup", group)
            .text("topic", topic)
            .number("tranStateTableOffset", half.offset)
            .number("commitLogOffset", half.position)
            .number("commitOrRollback", decision)
            .text("fromTransactionCheck", "false")
            .number("msgId", half.position)
            .finish();
    }
}

impl Response<'_> {
    pub fn acknowledgement(&self) -> Result<Acknowledgement, Error> {
        self.check()?;
        let fields = &self.header.fields;
        let position = OffsetId::position_of(fields.text("msgId")?)
            .ok_or_else(|| Error::Malformed("`msgId` is no offset id".into()))?;
        Ok(Acknowledgement {
            queue: fields.required("queueId")?,
            offset: fields.required("queueOffset")?,
            position,
        })
    }
}
