//! The name server: where topics and brokers are. It reads the broker's own catalog, so a route
//! exists from the moment that its topic does.

use std::collections::BTreeMap;

use apogee_wire::body::{BrokerData, Cluster, IntegerKeys, QueueData, Route, TopicList};
use apogee_wire::code::response;

use super::reply::{Answer, Failure, Reply};
use super::{Link, Request};

/// Release 4.9.4.
const FIRST_VERSION_WITH_STANDARD_JSON: i32 = 401;

pub fn route(link: &Link, request: &Request) -> Answer {
    let topic = request.header.fields.text("topic")?;
    let broker = link.engine().lock();
    let (route, obstacle) = (broker.route(topic, request.asker()), broker.obstacle_to_sending(topic));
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
