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
    pub filter: Filter<'a>,
    /// How long the broker may wait for a message.
    pub wait: Duration,
    /// The group's offset in this queue.
    pub commit: Option<u64>,
}

#[derive(Debug, Clone, Copy)]
pub enum Filter<'a> {
    /// `*`, or tags such as `a || b`.
    Tags(&'a str),
    Sql(&'a str),
}

pub struct Pulled<'a> {
    pub messages: Messages<'a>,
    /// Where the next pull should begin.
    pub next: u64,
}

/// The messages in a response, of which there may be none.
pub struct Messages<'a>(pub(crate) &'a [u8]);

impl<'a> Iterator for Messages<'a> {
    type Item = Result<Message<'a>, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let message = (!self.0.is_empty()).then(|| Message::split(&mut self.0))?;
        Some(message.inspect_err(|_| self.0 = &[]).map_err(Error::from))
    }
}

impl Connection {
    /// Queues a pull.
    pub fn pull(&mut self, opaque: i32, pull: Pull) {
        let hold = if pull.wait.is_zero() { 0 } else { pull_flag::HOLD };
        let commit = pull.commit.map_or(0, |_| pull_flag::COMMIT);
        let (language, expression) = match pull.filter {
            Filter::Tags(tags) => ("TAG", tags),
            Filter::Sql(condition) => ("SQL92", condition),
        };
        self.request(request::PULL, opaque)
            .text("consumerGroup", pull.group)
            .text("topic", pull.topic)
            .number("queueId", pull.queue)
            .number("queueOffset", pull.offset)
            .number("maxMsgNums", pull.max_messages)
            .number("sysFlag", pull_flag::EXPRESSION | hold | commit)
            .number("commitOffset", pull.commit.unwrap_or(0))
            .number("suspendTimeoutMillis", pull.wait.as_millis())
            .text("subscription", expression)
            .number("subVersion", 0)
            .text("expressionType", language)
            .finish();
    }

    /// Queues the return of the message at `position`, for the group to try again later.
    pub fn send_back(&mut self, opaque: i32, group: &str, position: u64) {
        self.request(request::SEND_BACK, opaque)
            .text("group", group)
            .number("offset", position)
            .number("delayLevel", 0)
            .finish();
    }
}

impl<'a> Response<'a> {
    /// An offset outside the queue is an error.
    pub fn pulled(&self) -> Result<Pulled<'a>, Error> {
        if !matches!(self.header.code, response::NOTHING_NEW | response::PULL_AGAIN) {
            self.check()?;
        }
        Ok(Pulled { next: self.header.fields.required("nextBeginOffset")?, messages: Messages(self.body) })
    }
}
