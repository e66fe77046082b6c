//! What a broker tells a name server.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Registration {
    #[serde(rename = "topicConfigSerializeWrapper")]
    pub table: TopicTable,
    #[serde(default, skip_deserializing)]
    pub filter_server_list: [(); 0],
    /// RocketMQ passes over this.
    pub apogee: Option<Extras>,
}

/// It adds to what the name server has; a topic that is left out stays.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicTable {
    #[serde(rename = "topicConfigTable")]
    pub topics: BTreeMap<String, TopicEntry>,
    pub data_version: DataVersion,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicEntry {
    pub topic_name: String,
    pub read_queue_nums: u32,
    pub write_queue_nums: u32,
    pub perm: u8,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DataVersion {
    pub timestamp: u64,
    pub counter: u64,
    /// Of two masters under one name, the name server keeps the one with the higher. 4.x has none.
    #[serde(default)]
    pub state_version: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Extras {
    /// The same in all replicas of a broker, and in no other broker.
    pub fingerprint: u32,
    /// These say which missing topics the name server may promise.
    pub auto_create_topics: bool,
    pub auto_create_groups: bool,
    pub auto_created_queues: u32,
    pub permission: u8,
    pub deleted_topics: Vec<String>,
}
