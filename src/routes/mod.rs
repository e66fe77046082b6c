//! Which brokers have which topics: a name server's knowledge, and how a broker adds to another's.

pub mod announcer;
mod registry;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use apogee_broker::{Asker, Settings, TopicConfig};
use apogee_wire::body::{BrokerData, Cluster, QueueData, Route};
use parking_lot::{Mutex, MutexGuard};

pub use registry::{Registrant, Registry, name_is_held};

use crate::duty::Post;
use crate::replica::Replica;

/// The broker in this process.
pub struct LocalBroker {
    pub post: Arc<Post>,
    pub replica: Option<Arc<Replica>>,
    pub address: BrokerAddress,
    pub settings: Arc<Settings>,
}

/// How clients are told to reach the broker.
#[derive(Clone)]
pub struct BrokerAddress {
    /// Without one, each client is given the address that it reached us on.
    pub host: Option<String>,
    /// What `host` resolves to. Records have room for nothing else.
    pub ip: Option<Ipv4Addr>,
    pub port: u16,
}

impl BrokerAddress {
    pub fn as_reached_at(&self, ip: IpAddr) -> String {
        match &self.host {
            Some(host) => format!("{host}:{}", self.port),
            None => SocketAddr::new(ip.to_canonical(), self.port).to_string(),
        }
    }
}

impl LocalBroker {
    fn data(&self, reached: IpAddr) -> BrokerData {
        let alone = || [(BrokerData::MASTER_ID, self.address.as_reached_at(reached))].into();
        BrokerData {
            cluster: self.settings.cluster.clone(),
            broker_name: self.settings.broker.clone(),
            broker_addrs: self.replica.as_ref().map_or_else(alone, |replica| replica.addresses()),
        }
    }
}

/// The local broker needs no registration, so its routes exist from the moment that its topics do.
pub struct Directory {
    registry: Mutex<Registry>,
    pub local: Option<Arc<LocalBroker>>,
}

impl Directory {
    pub fn new(local: Option<Arc<LocalBroker>>) -> Self {
        Self { registry: Mutex::default(), local }
    }

    /// Without the brokers that have fallen silent.
    pub fn registry(&self) -> MutexGuard<'_, Registry> {
        let mut registry = self.registry.lock();
        registry.expire(std::time::Instant::now());
        registry
    }

    /// An impatient asker is promised a topic only if no broker has it.
    pub fn route(&self, topic: &str, asker: Asker, reached: IpAddr) -> Option<Route> {
        let registry = self.registry();
        let shares = |asker| {
            let local = self.local.as_ref().and_then(|local| {
                let config = local.post.engine()?.lock().route(topic, asker).ok()?;
                Some((local.data(reached), config))
            });
            Some(Vec::from_iter(local.into_iter().chain(registry.shares(topic, asker))))
                .filter(|it| !it.is_empty())
        };
        let shares = shares(Asker::Patient).or_else(|| shares(asker))?;
        let queues = |(broker, config): &(BrokerData, TopicConfig)| {
            let is_wiped = registry.is_wiped(&broker.broker_name);
            QueueData {
                broker_name: broker.broker_name.clone(),
                read_queue_nums: config.read_queues,
                write_queue_nums: config.write_queues,
                perm: if is_wiped { config.permission.without_write() } else { config.permission }.0,
                topic_sys_flag: 0,
            }
        };
        Some(Route {
            queue_datas: shares.iter().map(queues).collect(),
            broker_datas: shares.into_iter().map(|(broker, _)| broker).collect(),
            filter_server_table: BTreeMap::new(),
        })
    }

    pub fn cluster(&self, reached: IpAddr) -> Cluster {
        let mut cluster = Cluster { broker_addr_table: BTreeMap::new(), cluster_addr_table: BTreeMap::new() };
        for broker in self.local.iter().map(|local| local.data(reached)).chain(self.registry().brokers()) {
            cluster
                .cluster_addr_table
                .entry(broker.cluster.clone())
                .or_default()
                .push(broker.broker_name.clone());
            cluster.broker_addr_table.insert(broker.broker_name.clone(), broker);
        }
        cluster
    }

    /// Of the brokers that `is_wanted` accepts, by the names of their clusters and their own. Sorted.
    pub fn topics(&self, is_wanted: impl Fn(&str, &str) -> bool) -> Vec<String> {
        let local =
            self.local.as_ref().filter(|local| is_wanted(&local.settings.cluster, &local.settings.broker));
        let local = local.and_then(|local| local.post.engine()).map(|engine| engine.lock().topic_names());
        let mut names = BTreeSet::from_iter(local.unwrap_or_default());
        names.extend(self.registry().topics(is_wanted).map(String::from));
        names.into_iter().collect()
    }
}
