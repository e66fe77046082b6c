//! What a name server says about where topics live.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Route {
    pub broker_datas: Vec<BrokerData>,
    pub queue_datas: Vec<QueueData>,
    /// Always empty here, but old clients dereference it.
    #[serde(default)]
    pub filter_server_table: BTreeMap<String, Vec<String>>,
}

/// One broker group.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BrokerData {
    pub cluster: String,
    pub broker_name: String,
    /// `host:port` by broker id.
    pub broker_addrs: BTreeMap<u64, String>,
}

impl BrokerData {
    pub const MASTER_ID: u64 = 0;
}

/// A topic's queues on one broker group.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueData {
    pub broker_name: String,
    pub read_queue_nums: u32,
    pub write_queue_nums: u32,
    pub perm: u8,
    #[serde(default)]
    pub topic_sys_flag: i32,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    pub broker_addr_table: BTreeMap<String, BrokerData>,
    /// Broker names by cluster name.
    pub cluster_addr_table: BTreeMap<String, Vec<String>>,
}
