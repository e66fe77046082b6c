//! Single requests, for a connection that has no other in flight.

use apogee_wire::body::{Cluster, IntegerKeys, LockRequest, Locked, Queue, Route, write_json};
use apogee_wire::code::{request, response};
use apogee_wire::message::Message;

use crate::{Connection, Error, Messages};

impl Connection {
    /// Asks a name server where the topic's queues are.
    pub async fn route(&mut self, topic: &str) -> Result<Route, Error> {
        self.request(request::ROUTE, 0).text("topic", topic).finish();
        self.response(|response| response.json()).await
    }

    /// Asks a name server for all its brokers.
    pub async fn cluster(&mut self) -> Result<Cluster, Error> {
        self.request(request::CLUSTER, 0).finish();
        self.response(|response| response.json()).await
    }

    /// Asks for the locks that ordered consumption needs, and gives the queues that were granted.
    pub async fn lock(&mut self, request: &LockRequest) -> Result<Vec<Queue>, Error> {
        self.request(request::LOCK_QUEUES, 0).body(|out| write_json(out, request, IntegerKeys::Quoted));
        Ok(self.response(|response| response.json::<Locked>()).await?.queues)
    }

    /// Hands over the topic's messages that have this key or id. Apogee gives all of them, newest first
    /// and a page at a time; RocketMQ gives one page.
    pub async fn find_by_key(
        &mut self,
        topic: &str,
        key: &str,
        mut take: impl FnMut(Message),
    ) -> Result<(), Error> {
        let mut before = Some(u64::MAX);
        while let Some(position) = before {
            self.request(request::FIND_BY_KEY, 0)
                .text("topic", topic)
                .text("key", key)
                .number("maxNum", 64)
                .number("beginTimestamp", 0)
                .number("endTimestamp", i64::MAX)
                .number("beforePosition", position)
                .finish();
            let page = self.response(|response| {
                if response.header.code != response::NOT_FOUND {
                    response.check()?;
                }
                Messages(response.body).try_for_each(|message| message.map(&mut take))?;
                Ok(response.header.fields.optional("nextPosition")?)
            });
            before = page.await?;
        }
        Ok(())
    }

    /// Creates a topic on a broker, or changes its number of queues.
    pub async fn put_topic(&mut self, topic: &str, queues: u32) -> Result<(), Error> {
        self.put_topic_with(topic, queues, None).await
    }

    /// As [`Self::put_topic`], with attributes such as `+message.type=FIFO`.
    pub async fn put_topic_with(
        &mut self,
        topic: &str,
        queues: u32,
        attributes: Option<&str>,
    ) -> Result<(), Error> {
        let mut frame = self.request(request::PUT_TOPIC, 0);
        if let Some(attributes) = attributes {
            frame = frame.text("attributes", attributes);
        }
        frame
            .text("topic", topic)
            .text("defaultTopic", "TBW102")
            .number("readQueueNums", queues)
            .number("writeQueueNums", queues)
            .number("perm", 6)
            .text("topicFilterType", "SINGLE_TAG")
            .number("topicSysFlag", 0)
            .text("order", "false")
            .finish();
        self.response(|response| response.check()).await
    }

    pub async fn delete_topic(&mut self, topic: &str) -> Result<(), Error> {
        self.request(request::DELETE_TOPIC, 0).text("topic", topic).finish();
        self.response(|response| response.check()).await
    }
}
