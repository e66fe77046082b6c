//! The JSON bodies of requests and responses.

mod admin;
mod bounded;
mod fastjson;
mod heartbeat;
mod queues;
mod registration;
mod route;

pub use admin::{GroupConfig, GroupList, MemberList, RuntimeInfo, TopicList};
pub use fastjson::{IntegerKeys, quote_integer_keys, write_json};
pub use heartbeat::{ConsumerData, Heartbeat, StartFrom, SubscriptionCheck, SubscriptionData};
pub use queues::{
    Acks, Assignment, AssignmentQuery, Assignments, BatchAck, ConsumeMode, LockRequest, Locked, Mode, Queue,
    write_offset_table,
};
pub use registration::{DataVersion, Extras, Registration, TopicEntry, TopicTable};
pub use route::{BrokerData, Cluster, QueueData, Route};
