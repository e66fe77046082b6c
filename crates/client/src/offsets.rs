//! Where a queue ends, and where a group is in it.

use apogee_wire::FrameWriter;
use apogee_wire::code::request;

use crate::{Connection, Error, Response};

impl Connection {
    /// Queues a commit of the group's offset that asks for an answer.
    pub fn commit_offset(&mut self, opaque: i32, group: &str, topic: &str, queue: u32, offset: u64) {
        let frame = self.about_queue(request::COMMIT_GROUP_OFFSET, opaque, topic, queue);
        frame.text("consumerGroup", group).number("commitOffset", offset).finish();
    }

    /// Queues a query for the group's offset.
    pub fn group_offset(&mut self, opaque: i32, group: &str, topic: &str, queue: u32) {
        self.about_queue(request::QUERY_GROUP_OFFSET, opaque, topic, queue)
            .text("consumerGroup", group)
            .finish();
    }

    /// Queues a query for the offset after the queue's last message.
    pub fn end_offset(&mut self, opaque: i32, topic: &str, queue: u32) {
        self.about_queue(request::MAX_OFFSET, opaque, topic, queue).finish();
    }

    fn about_queue(&mut self, code: i32, opaque: i32, topic: &str, queue: u32) -> FrameWriter<'_> {
        self.request(code, opaque).text("topic", topic).number("queueId", queue)
    }
}

impl Response<'_> {
    /// The answer to a query for an offset.
    pub fn offset(&self) -> Result<u64, Error> {
        self.check()?;
        Ok(self.header.fields.required("offset")?)
    }
}
