//! The JSON bodies of requests and responses.

mod admin;
mod fastjson;
mod heartbeat;
mod route;

pub use admin::{GroupConfig, GroupList, MemberList, RuntimeInfo, TopicList};
pub use fastjson::{IntegerKeys, write_json};
pub use heartbeat::{ConsumerData, Heartbeat, StartFrom, SubscriptionCheck, SubscriptionData};
pub use route::{BrokerData, Cluster, QueueData, Route};
