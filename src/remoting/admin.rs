//! What `mqadmin` asks of the broker.

use apogee_broker::{GroupConfig, Permission, TopicConfig};
use apogee_wire::PROTOCOL_VERSION;
use apogee_wire::body::{self, GroupList, IntegerKeys, RuntimeInfo};
use apogee_wire::code::response;

use super::reply::{Answer, Failure, Reply};
use super::{Link, Request};
use crate::engine::now;

pub fn put_topic(link: &Link, request: &Request) -> Answer {
    let fields = &request.header.fields;
    // Every topic takes every kind of message, and a message type asks for nothing more.
    let mut attributes = fields.get("attributes").into_iter().flat_map(|attributes| attributes.split(','));
    if attributes.any(|attribute| !attribute.starts_with("+message.type=")) {
        return Err(Failure::bad_request(
            "message.type is the only topic attribute that is supported".into(),
        ));
    }
    let config = TopicConfig {
        read_queues: fields.required("readQueueNums")?,
        write_queues: fields.required("writeQueueNums")?,
        permission: Permission(fields.required("perm")?),
    };
    link.engine().lock().put_topic(fields.text("topic")?, config, now())?;
    Ok(Reply::default())
}

pub fn put_group(link: &Link, request: &Request) -> Answer {
    let (given, default): (body::GroupConfig, _) = (request.json()?, GroupConfig::default());
    let config = GroupConfig {
        may_consume: given.consume_enable.unwrap_or(default.may_consume),
        may_broadcast: given.consume_broadcast_enable.unwrap_or(default.may_broadcast),
        max_retries: given.retry_max_times.unwrap_or(default.max_retries),
    };
    link.engine().lock().put_group(&given.group_name, config)?;
    Ok(Reply::default())
}

pub fn groups_of_topic(link: &Link, request: &Request) -> Answer {
    let group_list = link.engine().lock().groups_of_topic(request.header.fields.text("topic")?);
    Ok(Reply::json(&GroupList { group_list }, IntegerKeys::Quoted))
}

pub fn runtime_info(link: &Link) -> Answer {
    let now = now();
    let statistics = link.engine().lock().statistics(now);
    let disk_ratio = (link.front.disk.used_ratio()).map_err(|error| {
        Failure::Error(response::SYSTEM_ERROR, format!("cannot measure the disk: {error}"))
    })?;
    let table = [
        ("brokerActive", true.to_string()),
        ("brokerVersion", PROTOCOL_VERSION.to_string()),
        ("brokerVersionDesc", format!("apogee-{}", env!("CARGO_PKG_VERSION"))),
        ("putTps", format!("{:.1}", statistics.receive_rate)),
        ("getTransferredTps", format!("{:.1}", statistics.delivery_rate)),
        ("getTransferedTps", format!("{:.1}", statistics.delivery_rate)), // As 4.x spells it.
        ("commitLogDiskRatio", format!("{disk_ratio:.4}")),
        ("earliestMessageTimeStamp", statistics.first_stored_at.unwrap_or(now).to_string()),
        ("timerCongestNum", statistics.held.to_string()),
        ("timerOffsetBehind", statistics.overdue.to_string()),
        ("timerReadBehind", (statistics.lateness_ms / 1000).to_string()),
        ("timerEnqueueTps", format!("{:.1}", statistics.hold_rate)),
        ("timerDequeueTps", format!("{:.1}", statistics.release_rate)),
    ];
    // `clusterList` prints these. No request waits for a thread pool or for the page cache here.
    let absent_waits = [
        "sendThreadPoolQueueSize",
        "sendThreadPoolQueueHeadWaitTimeMills",
        "pullThreadPoolQueueSize",
        "pullThreadPoolQueueHeadWaitTimeMills",
        "ackThreadPoolQueueSize",
        "ackThreadPoolQueueHeadWaitTimeMills",
        "pageCacheLockTimeMills",
    ];
    let table = table.into_iter().chain(absent_waits.map(|key| (key, "0".into())));
    let info = RuntimeInfo { table: table.map(|(key, value)| (key.into(), value)).collect() };
    Ok(Reply::json(&info, IntegerKeys::Quoted))
}
