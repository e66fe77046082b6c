//! Single requests, for a connection that has no other in flight.

use apogee_wire::body::Route;
use apogee_wire::code::request;

use crate::{Connection, Error};

impl Connection {
    /// Asks a name server where the topic's queues are.
    pub async fn route(&mut self, topic: &str) -> Result<Route, Error> {
        self.request(request::ROUTE, 0).text("topic", topic).finish();
        self.response(|response| response.check().and_then(|()| Ok(serde_json::from_slice(response.body)?)))
            .await
    }

    /// Creates a topic on a broker, or changes its number of queues.
    pub async fn put_topic(&mut self, topic: &str, queues: u32) -> Result<(), Error> {
        self.request(request::PUT_TOPIC, 0)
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
}
