//! The brokers that have registered, Apogee's or RocketMQ's. None of it is stored: after a restart they
//! register again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use apogee_broker::{Asker, Permission, Settings, TopicConfig, limits};
use apogee_wire::body::{BrokerData, DataVersion, Extras, Registration, TopicEntry};
use foldhash::HashMap;

const MOST_GROUPS: usize = 1024;
const MOST_BROKERS_PER_GROUP: usize = 16;
/// Topics, counted once for each group that has them.
const MOST_ROUTES: usize = 1_000_000;
const NAME_BYTES: usize = 2 * limits::TOPIC_NAME_BYTES + 1;

/// One broker, as its request describes it.
pub struct Registrant {
    pub cluster: String,
    pub name: String,
    pub id: u64,
    pub address: String,
    /// Where a RocketMQ master's slaves copy from.
    pub ha_address: String,
    /// It is dropped when this closes, or when it has been silent for `patience`.
    pub connection: u64,
    pub patience: Duration,
}

struct Registered {
    registrant: Registrant,
    version: DataVersion,
    heard_at: Instant,
}

#[derive(Default)]
struct Group {
    /// By id. There is at least one.
    brokers: BTreeMap<u64, Registered>,
    topics: HashMap<Box<str>, (u32, u32, Permission)>,
    /// An Apogee group's fingerprint, and what it promises.
    apogee: Option<(u32, Settings)>,
}

impl Group {
    fn first(&self) -> &Registrant {
        &self.brokers.values().next().expect("a group has a broker").registrant
    }

    fn data(&self) -> BrokerData {
        let broker_addrs = self.brokers.iter().map(|(&id, it)| (id, it.registrant.address.clone())).collect();
        BrokerData {
            cluster: self.first().cluster.clone(),
            broker_name: self.first().name.clone(),
            broker_addrs,
        }
    }
}

#[derive(Default)]
pub struct Registry {
    groups: BTreeMap<String, Group>,
    /// Groups that producers are kept from, whatever they register, until they have wholly gone.
    wiped: BTreeSet<String>,
    reviewed_at: Option<Instant>,
}

impl Registry {
    /// Gives a slave its master.
    pub fn register(
        &mut self,
        registrant: Registrant,
        Registration { table, apogee, .. }: Registration,
        now: Instant,
    ) -> Result<Option<&Registrant>, String> {
        self.admit(&registrant, table.data_version, apogee.as_ref())?;
        let Registrant { id, address, name, cluster, .. } = &registrant;
        let known = self.groups.get(name);
        let is_new = |topic: &&String| known.is_none_or(|group| !group.topics.contains_key(&***topic));
        let routes = self.groups.values().map(|it| it.topics.len()).sum::<usize>();
        if routes + table.topics.keys().filter(is_new).count() > MOST_ROUTES {
            return Err(format!(
                "this name server has its limit of {MOST_ROUTES} topics, counted over all brokers"
            ));
        }
        if table
            .topics
            .keys()
            .chain([address, name, cluster, &registrant.ha_address])
            .any(|it| it.len() > NAME_BYTES)
        {
            return Err(format!("a name in the registration is over {NAME_BYTES} bytes"));
        }

        let group = self.groups.entry(name.clone()).or_default();
        if group.brokers.get(id).is_none_or(|known| known.registrant.address != *address) {
            tracing::info!("broker {name:?} of {cluster:?} has registered {address:?} as id {id}");
        }
        if let Some(extras) = apogee {
            for topic in &extras.deleted_topics {
                group.topics.remove(&**topic);
            }
            group.apogee = Some((extras.fingerprint, promises(cluster, &extras)));
        }
        let is_master = *id == BrokerData::MASTER_ID;
        for (topic, TopicEntry { read_queue_nums, write_queue_nums, perm, .. }) in table.topics {
            if is_master {
                group.topics.insert(topic.into(), (read_queue_nums, write_queue_nums, Permission(perm)));
            }
        }
        // An address has one id, even when its role changes.
        group.brokers.retain(|_, known| known.registrant.address != *address);
        group.brokers.insert(*id, Registered { registrant, version: table.data_version, heard_at: now });
        Ok(group.brokers.get(&BrokerData::MASTER_ID).filter(|_| !is_master).map(|master| &master.registrant))
    }

    fn admit(
        &self,
        registrant: &Registrant,
        version: DataVersion,
        extras: Option<&Extras>,
    ) -> Result<(), String> {
        let Some(group) = self.groups.get(&registrant.name) else {
            let has_room = self.groups.len() < MOST_GROUPS;
            return has_room
                .then_some(())
                .ok_or(format!("this name server has its limit of {MOST_GROUPS} brokers"));
        };
        if group.apogee.as_ref().map(|(fingerprint, _)| *fingerprint) != extras.map(|it| it.fingerprint) {
            return Err(name_is_held(&registrant.name, &group.first().address));
        }
        match group.brokers.get(&registrant.id) {
            Some(known)
                if known.version.state_version > version.state_version
                    && known.registrant.address != registrant.address =>
            {
                Err(format!("{} has registered under that id in a later term", known.registrant.address))
            }
            None if group.brokers.len() >= MOST_BROKERS_PER_GROUP => {
                Err(format!("a broker can have at most {MOST_BROKERS_PER_GROUP} replicas"))
            }
            _ => Ok(()),
        }
    }

    /// Gives the version of its latest registration, if it has one.
    pub fn hear(&mut self, name: &str, address: &str, now: Instant) -> Option<DataVersion> {
        let known =
            self.groups.get_mut(name)?.brokers.values_mut().find(|it| it.registrant.address == address)?;
        known.heard_at = now;
        Some(known.version)
    }

    pub fn remove(&mut self, why: &str, is_gone: impl Fn(&Registrant) -> bool) {
        self.remove_registered(why, |known| is_gone(&known.registrant));
    }

    pub(super) fn expire(&mut self, now: Instant) {
        if self.reviewed_at.is_none_or(|at| now - at >= Duration::from_millis(200)) {
            self.reviewed_at = Some(now);
            self.remove_registered("it has fallen silent", |it| now - it.heard_at > it.registrant.patience);
        }
    }

    fn remove_registered(&mut self, why: &str, is_gone: impl Fn(&Registered) -> bool) {
        self.groups.retain(|name, group| {
            for (id, gone) in group.brokers.extract_if(.., |_, known| is_gone(known)) {
                tracing::info!(
                    "{:?}, id {id} of broker {name:?}, has left the routes: {why}",
                    gone.registrant.address
                );
            }
            if group.brokers.is_empty() {
                self.wiped.remove(name);
            }
            !group.brokers.is_empty()
        });
    }

    pub fn delete_topic(&mut self, topic: &str, cluster: Option<&str>) {
        for group in
            self.groups.values_mut().filter(|it| cluster.is_none_or(|name| name == it.first().cluster))
        {
            if group.topics.remove(topic).is_some() {
                // A broker that still has the topic will find that it must register again.
                group.brokers.values_mut().for_each(|known| known.version.timestamp = 0);
            }
        }
    }

    pub fn set_wiped(&mut self, name: &str, is_wiped: bool) {
        if is_wiped {
            self.wiped.insert(name.into())
        } else {
            self.wiped.remove(name)
        };
    }

    pub(super) fn is_wiped(&self, name: &str) -> bool {
        self.wiped.contains(name)
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub(super) fn shares(
        &self,
        topic: &str,
        asker: Asker,
    ) -> impl Iterator<Item = (BrokerData, TopicConfig)> {
        self.groups.values().filter_map(move |group| {
            let registered = group.topics.get(topic).map(|&(read_queues, write_queues, permission)| {
                TopicConfig { read_queues, permission, ..TopicConfig::with_queues(write_queues) }
            });
            let promised = || {
                let (_, settings) = group.apogee.as_ref()?;
                let config = settings.promised(topic, asker)?;
                Some(TopicConfig { permission: config.permission.within(settings.permission), ..config })
            };
            registered.or_else(promised).map(|config| (group.data(), config))
        })
    }

    pub(super) fn brokers(&self) -> Vec<BrokerData> {
        self.groups.values().map(Group::data).collect()
    }

    pub(super) fn topics(&self, is_wanted: impl Fn(&str, &str) -> bool) -> impl Iterator<Item = &str> {
        let groups = self.groups.values().filter(move |it| is_wanted(&it.first().cluster, &it.first().name));
        groups.flat_map(|group| group.topics.keys().map(|topic| &**topic))
    }
}

pub fn name_is_held(name: &str, holder: &str) -> String {
    format!(
        "the name {name} is held by another broker, at {holder}; choose another with --broker-name or brokerName"
    )
}

fn promises(cluster: &str, extras: &Extras) -> Settings {
    Settings {
        cluster: cluster.into(),
        permission: Permission(extras.permission),
        auto_create_topics: extras.auto_create_topics,
        auto_create_groups: extras.auto_create_groups,
        auto_created_queues: extras.auto_created_queues,
        ..Settings::default()
    }
}
