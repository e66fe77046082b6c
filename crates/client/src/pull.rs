use std::time::Duration;

use apogee_wire::code::{pull_flag, request, response};
use apogee_wire::message::Message;

use crate::{Connection, Error, Response};

#[derive(Debug, Clone, Copy)]
pub struct Pull<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub queue: u32,
    pub offset: u64,
    pub max_messages: u32,
    /// `*`, or tags such as `a || b`.
    pub tags: &'a str,
    /// How long the broker may wait for a message.
    pub wait: Duration,
    /// The group's offset in this queue.
    pub commit: Option<u64>,
}

/// Yields the messages, of which there may be none.
pub struct Pulled<'a> {
    /// Where the next pull should begin.
    pub next: u64,
    records: &'a [u8],
}

impl<'a> Iterator for Pulled<'a> {
    type Item = Result<Message<'a>, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let message = (!self.records.is_empty()).then(|| Message::split(&mut self.records))?;
        Some(message.inspect_err(|_| self.records = &[]).map_err(Error::from))
    }
}

impl Connection {
    /// Queues a pull.
    pub fn pull(&mut self, opaque: i32, pull: Pull) {
        let hold = if pull.wait.is_zero() { 0 } else { pull_flag::HOLD };
        let commit = pull.commit.map_or(0, |_| pull_flag::COMMIT);
        self.request(request::PULL, opaque)
            .text("consumerGroup", pull.group)
            .text("topic", pull.topic)
            .number("queueId", pull.queue)
            .number("queueOffset", pull.offset)
            .number("maxMsgNums", pull.max_messages)
            .number("sysFlag", pull_flag::EXPRESSION | hold | commit)
            .number("commitOffset", pull.commit.unwrap_or(0))
            .number("suspendTimeoutMillis", pull.wait.as_millis())
            .text("subscription", pull.tags)
            .number("subVersion", 0)
            .text("expressionType", "TAG")
            .finish();
    }
}

impl<'a> Response<'a> {
    /// An offset outside the queue is an error.
    pub fn pulled(&self) -> Result<Pulled<'a>, Error> {
        if !matches!(self.header.code, response::NOTHING_NEW | response::PULL_AGAIN) {
            self.check()?;
        }
        Ok(Pulled { next: self.header.fields.required("nextBeginOffset")?, records: self.body })
    }
}
