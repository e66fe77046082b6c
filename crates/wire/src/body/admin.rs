//! Small bodies for listing and configuring.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicList {
    pub topic_list: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupList {
    pub group_list: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MemberList {
    pub consumer_id_list: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RuntimeInfo {
    pub table: BTreeMap<String, String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupConfig {
    pub group_name: String,
    pub consume_enable: Option<bool>,
    pub consume_broadcast_enable: Option<bool>,
    pub retry_max_times: Option<u32>,
}
