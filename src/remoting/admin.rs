//! What `mqadmin` asks of the broker.

use apogee_broker::{GroupConfig, Permission, ResetTarget, Retention, TopicConfig};
use apogee_store::{Millis, QueueOffset};
use apogee_wire::PROTOCOL_VERSION;
use apogee_wire::body::{self, GroupList, IntegerKeys, Queue, RuntimeInfo, write_offset_table};

use super::reply::{Answer, Failure, Reply};
use super::session::ColdWork;
use super::{Link, Request};
use crate::config::units;
use crate::engine::now;

pub fn put_topic(link: &Link, request: &Request) -> Answer {
    let fields = &request.header.fields;
    let (name, mut broker) = (fields.text("topic")?, link.engine().lock());
    let mut config = TopicConfig {
        read_queues: fields.required("readQueueNums")?,
        write_queues: fields.required("writeQueueNums")?,
        permission: Permission(fields.required("perm")?),
        ..broker.topic_config(name).unwrap_or(TopicConfig::with_queues(0))
    };
    for attribute in fields.get("attributes").into_iter().flat_map(|attributes| attributes.split(',')) {
        set_attribute(&mut config, attribute.trim()).map_err(|expected| {
            Failure::bad_request(format!(
                "the topic attribute {attribute:?} is not understood; use {expected}"
            ))
        })?;
    }
    broker.put_topic(name, config, now())?;
    Ok(Reply::default())
}

/// `+name=value` sets one, and `-name` takes it back to its default.
fn set_attribute(config: &mut TopicConfig, attribute: &str) -> Result<(), &'static str> {
    const KNOWN: &str =
        "+retention.time=7d, +retention.bytes=10GiB, +message.type=PRIORITY, or -name to unset one";
    let (name, value) = match attribute.split_at_checked(1) {
        Some(("+", setting)) => {
            setting.split_once('=').map(|(name, value)| (name, Some(value))).ok_or(KNOWN)?
        }
        Some(("-", name)) => (name, None),
        _ => return Err(KNOWN),
    };
    let Retention { age_ms, bytes } = &mut config.retention;
    match name {
        // Every topic takes every kind of message, so only one type changes anything.
        "message.type" => config.by_priority = value == Some("PRIORITY"),
        "retention.time" => *age_ms = value.map(units::age_ms).transpose()?,
        // RocketMQ's own name, in hours.
        "reserve.time" => *age_ms = value.filter(|&hours| hours != "-1").map(units::hours_ms).transpose()?,
        "retention.bytes" => *bytes = value.map(units::bytes).transpose()?,
        _ => return Err(KNOWN),
    }
    Ok(())
}

pub fn delete_topic(link: &Link, request: &Request) -> Answer {
    link.engine().lock().delete_topic(request.header.fields.text("topic")?, now());
    Ok(Reply::default())
}

pub fn reset_offsets(request: &Request) -> Result<ColdWork<Answer>, Failure> {
    let fields = &request.header.fields;
    let (group, topic) = (fields.text("group")?.to_owned(), fields.text("topic")?.to_owned());
    let given =
        |name| fields.optional::<i64>(name).map(|value| value.and_then(|value| u64::try_from(value).ok()));
    let queue = given("queueId")?.map(|queue| queue.min(u32::MAX.into()) as u32);
    let target = match (
        given("offset")?.filter(|_| queue.is_some()),
        u64::try_from(fields.required::<i64>("timestamp")?),
    ) {
        (Some(offset), _) => ResetTarget::Offset(QueueOffset(offset)),
        (None, Ok(time)) => ResetTarget::Time(Millis(time)),
        (None, Err(_)) => ResetTarget::End,
    };
    // A request for one queue leaves the flag unset, and means it all the same.
    let may_skip = queue.is_some() || fields.flag("isForce") != Some(false);
    Ok(Box::new(move |link| {
        let offsets =
            link.engine().ask_cold(|broker| broker.reset_offsets(&group, &topic, queue, target, may_skip))?;
        let (broker_name, mut body) = (&link.engine().settings.broker, Vec::new());
        let queue =
            |queue| Queue { broker_name: broker_name.clone(), queue_id: queue as i32, topic: topic.clone() };
        write_offset_table(&mut body, offsets.into_iter().map(|(number, offset)| (queue(number), offset.0)));
        Ok(Reply::bytes(body))
    }))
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
    let space = link.engine().space();
    let disk_ratio = 1.0 - space.free as f64 / space.capacity.max(1) as f64;
    let table = [
        ("brokerActive", true.to_string()),
        ("brokerVersion", PROTOCOL_VERSION.to_string()),
        ("brokerVersionDesc", format!("apogee-{}", env!("CARGO_PKG_VERSION"))),
        ("putTps", format!("{:.1}", statistics.receive_rate)),
        ("getTransferredTps", format!("{:.1}", statistics.delivery_rate)),
        ("getTransferedTps", format!("{:.1}", statistics.delivery_rate)), // As 4.x spells it.
        ("commitLogDiskRatio", format!("{disk_ratio:.4}")),
        ("earliestMessageTimeStamp", statistics.first_stored_at.unwrap_or(now).to_string()),
        ("unreadMessagesDeleted", statistics.missed.to_string()),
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
