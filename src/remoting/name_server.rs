//! The name server: where topics and brokers are. It reads the broker's own catalog, so a route
//! exists from the moment that its topic does.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use apogee_broker::{Asker, limits, names};

use apogee_wire::body::{BrokerData, Cluster, IntegerKeys, QueueData, Route, TopicList};
use apogee_wire::code::response;

use super::reply::{Answer, Failure, Reply};
use super::{Link, Request};

/// Release 4.9.4.
const FIRST_VERSION_WITH_STANDARD_JSON: i32 = 401;

/// The two lookups that a consumer makes as it starts come within this time.
const REPEAT: Duration = Duration::from_secs(3);
const REMEMBERED_LOOKUPS: usize = 1024;

/// One connection's lookups. A lookup does not say who makes it, but their pattern does: a consumer
/// asks for its retry topic, and for each topic twice as it starts. A tool asks once, and a producer
/// that finds nothing turns to a template topic.
#[derive(Default)]
pub struct Lookups {
    recent: VecDeque<(String, Instant)>,
    asked_for_retries: bool,
}

impl Lookups {
    /// Notes the lookup, and says whether it is a consumer's.
    fn is_a_consumers(&mut self, topic: &str) -> bool {
        self.asked_for_retries |= names::retrying_group(topic).is_some();
        self.recent.retain(|(_, at)| at.elapsed() < REPEAT && !names::TEMPLATE_TOPICS.contains(&topic));
        let repeated = self.recent.iter().any(|(earlier, _)| earlier == topic);
        if !repeated && self.recent.len() < REMEMBERED_LOOKUPS && topic.len() <= limits::TOPIC_NAME_BYTES {
            self.recent.push_back((topic.into(), Instant::now()));
        }
        repeated || self.asked_for_retries
    }
}

pub fn route(link: &Link, request: &Request, lookups: &mut Lookups) -> Answer {
    let topic = request.header.fields.text("topic")?;
    let may_consume = request.rebalances_without_lookup() && lookups.is_a_consumers(topic);
    let asker = if may_consume { Asker::Impatient } else { request.asker() };
    let broker = link.engine().lock();
    let (route, obstacle) = (broker.route(topic, asker), broker.obstacle_to_sending(topic));
    drop(broker);
    // The client's own error gives no cause, and a lookup does not say whether a producer made it.
    if let Some(obstacle) = obstacle {
        link.complain(format_args!("a producer would report \"No route info\", because {obstacle}"));
    }
    let config = route.map_err(|refusal| Failure::Negative(response::NO_TOPIC, refusal.text))?;

    let queues = QueueData {
        broker_name: link.engine().settings.broker.clone(),
        read_queue_nums: config.read_queues,
        write_queue_nums: config.write_queues,
        perm: config.permission.0,
        topic_sys_flag: 0,
    };
    let route = Route {
        broker_datas: vec![broker_data(link)],
        queue_datas: vec![queues],
        filter_server_table: BTreeMap::new(),
    };
    let standard = request.header.version >= FIRST_VERSION_WITH_STANDARD_JSON
        || request.header.fields.flag("acceptStandardJsonOnly") == Some(true);
    Ok(Reply::json(&route, if standard { IntegerKeys::Quoted } else { IntegerKeys::Bare }))
}

pub fn cluster(link: &Link) -> Answer {
    let broker = broker_data(link);
    let cluster = Cluster {
        cluster_addr_table: BTreeMap::from([(broker.cluster.clone(), vec![broker.broker_name.clone()])]),
        broker_addr_table: BTreeMap::from([(broker.broker_name.clone(), broker)]),
    };
    Ok(Reply::json(&cluster, IntegerKeys::Bare))
}

pub fn topics(link: &Link) -> Answer {
    let topic_list = link.engine().lock().topic_names();
    Ok(Reply::json(&TopicList { topic_list }, IntegerKeys::Quoted))
}

/// Client 3.2 looks up a prefix for all its names when it starts. No value can be stored, so none is found.
pub fn key_value() -> Answer {
    Err(Failure::Negative(response::NOT_FOUND, "the name server holds no such value".into()))
}

fn broker_data(link: &Link) -> BrokerData {
    let settings = &link.engine().settings;
    BrokerData {
        cluster: settings.cluster.clone(),
        broker_name: settings.broker.clone(),
        broker_addrs: BTreeMap::from([(BrokerData::MASTER_ID, link.broker_address())]),
    }
}

/// A route is never stored, so it is gone exactly when its topic is.
pub fn delete_route(link: &Link, request: &Request) -> Answer {
    match link.engine().lock().topic_config(request.header.fields.text("topic")?) {
        None => Ok(Reply::default()),
        Some(_) => Err(Failure::Error(
            response::NO_PERMISSION,
            "the topic exists on the broker, so its route stays; delete it there, and stop its producers first".into(),
        )),
    }
}
