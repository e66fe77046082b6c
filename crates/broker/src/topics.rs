//! Creating, changing and finding topics.

use std::sync::Arc;

use apogee_store::{Millis, QueueKey, TopicId};

use crate::catalog::{Fact, Topic};
use crate::error::{quoted, refuse};
use crate::readers::Deletion;
use crate::{Broker, Permission, Refusal, Settings, TopicConfig, WatchKey, limits, names};

/// The queues that every client asks a new topic to have, unless it is told otherwise.
const USUAL_QUEUES: u32 = 4;

/// How a client copes with a topic that does not exist yet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Asker {
    /// It asks again later.
    Patient,
    /// It gives up, or waits half a minute, so it is shown the topic that a first send would create.
    Impatient,
}

impl Settings {
    /// The shape of a missing topic that clients may treat as existing and empty.
    pub fn promised(&self, name: &str, asker: Asker) -> Option<TopicConfig> {
        let most = self.auto_created_queues;
        if let Some(group) = names::retrying_group(name) {
            // A consumer contacts no broker until it has some route, and this may be its only one.
            let is_admitted = self.auto_create_groups || group == names::TOOLS_GROUP;
            (is_admitted && names::check_group(group).is_ok()).then_some(TopicConfig::with_queues(1))
        } else if names::is_reply_topic(name, &self.cluster) {
            Some(TopicConfig::with_queues(1))
        } else if !self.auto_create_topics || names::check_topic(name).is_err() {
            None
        } else if names::TEMPLATE_TOPICS.contains(&name) {
            let permission = Permission(Permission::READ_WRITE.0 | Permission::INHERIT);
            Some(TopicConfig { permission, ..TopicConfig::with_queues(most) })
        } else {
            let queues = if names::belongs_to_a_group(name) { 1 } else { USUAL_QUEUES.min(most) };
            (asker == Asker::Impatient || name == names::TRACE_TOPIC)
                .then_some(TopicConfig::with_queues(queues))
        }
    }
}

impl Broker {
    /// Creates the topic or changes it. Queues beyond a reduced count keep their messages.
    pub fn put_topic(&mut self, name: &str, config: TopicConfig, now: Millis) -> Result<(), Refusal> {
        if config.queues() > limits::QUEUES_PER_TOPIC {
            refuse!(BadArgument, "a topic can have at most {} queues", limits::QUEUES_PER_TOPIC);
        }
        if config.permission.0 > 7 {
            refuse!(
                BadArgument,
                "permission {} is unknown; use 2 (write), 4 (read) or 6 (both)",
                config.permission.0
            );
        }
        match self.catalog.topics.get(name) {
            Some(topic) if topic.config == config => {}
            Some(&topic) => {
                if let Some(more @ 1..) = config.queues().checked_sub(topic.config.queues()) {
                    self.check_state_room(more)?;
                }
                self.decide(Fact::Topic { name: name.into(), topic: Topic { config, ..topic } });
            }
            None => drop(self.create_topic(name, config, now)?),
        }
        Ok(())
    }

    /// Its messages, timers, offsets and leases go with it. Deleting a missing topic does nothing.
    pub fn delete_topic(&mut self, name: &str, now: Millis) {
        if let Some(topic) = self.catalog.topics.get(name).map(|topic| topic.id) {
            let queues = self.index.summaries().filter(|(queue, ..)| queue.topic == topic);
            let ends: Vec<_> = queues.map(|(queue, summary, _)| (queue, summary.end)).collect();
            self.count_unread(
                &self.readers(|it| it == topic),
                &name.into(),
                &ends,
                Deletion::TopicDeleted,
                now,
            );
            self.decide(Fact::TopicDeleted { name: name.into() });
            self.staging.next_offsets.retain(|queue, _| queue.topic != topic);
            self.wake_all();
        }
    }

    pub fn topic_config(&self, name: &str) -> Option<TopicConfig> {
        self.catalog.topics.get(name).map(|topic| topic.config)
    }

    pub(crate) fn topic_or_new(&mut self, name: &str, queues: u32, now: Millis) -> Result<Topic, Refusal> {
        match self.catalog.topics.get(name) {
            Some(&topic) => Ok(topic),
            None => self.create_topic(name, TopicConfig::with_queues(queues), now),
        }
    }

    fn create_topic(&mut self, name: &str, config: TopicConfig, now: Millis) -> Result<Topic, Refusal> {
        names::check_topic(name)?;
        if names::TEMPLATE_TOPICS.contains(&name) {
            refuse!(Forbidden, "the topic name {name} is reserved; choose another");
        }
        if self.catalog.topics.len() >= limits::TOPICS {
            refuse!(Full, "this broker has its limit of {} topics; put {name} on another", limits::TOPICS);
        }
        // Without its own topics, a group could not get past a message that fails.
        if !names::belongs_to_a_group(name) || config.queues() > 1 {
            self.check_state_room(config.queues())?;
        }
        // A group's own topics are created before anyone can have subscribed.
        let waiting: Vec<_> = match names::retrying_group(name) {
            Some(_) => Vec::new(),
            None => self.catalog.subscribers(name).cloned().collect(),
        };
        let id = TopicId(self.catalog.last_topic_id.0 + 1);
        let topic =
            Topic { id, config, created_at: now, first_subscribed_at: (!waiting.is_empty()).then_some(now) };
        self.decide(Fact::Topic { name: name.into(), topic });
        tracing::debug!("created topic {name} with {} queues", config.write_queues);

        self.wake(WatchKey::Change);
        waiting.iter().for_each(|group| self.lead_to_new_topic(group, now));
        Ok(topic)
    }

    /// The topic that a send goes to, created if this is its first use.
    pub(crate) fn topic_for_send(
        &mut self,
        name: &str,
        queues: Option<u32>,
        asker: Asker,
        now: Millis,
    ) -> Result<Topic, Refusal> {
        if let Some(&topic) = self.catalog.topics.get(name) {
            return Ok(topic);
        }
        if !self.settings.auto_create_topics {
            return Err(self.no_topic(name));
        }
        // An impatient client was shown the usual queues, and will use them all.
        let fewest = if asker == Asker::Impatient { USUAL_QUEUES } else { 1 };
        let queues = queues.unwrap_or(USUAL_QUEUES).max(fewest).min(self.settings.auto_created_queues);
        self.topic_or_new(name, if names::belongs_to_a_group(name) { 1 } else { queues }, now)
    }

    /// What a route should say of the topic. Asking never creates one.
    pub fn route(&self, name: &str, asker: Asker) -> Result<TopicConfig, Refusal> {
        let config = match self.catalog.topics.get(name) {
            Some(topic) => topic.config,
            None => self.promised(name, asker).ok_or_else(|| self.no_topic(name))?,
        };
        Ok(TopicConfig { permission: config.permission.within(self.settings.permission), ..config })
    }

    /// As [`Settings::promised`]. A group that exists has its retry topic, whatever the settings.
    pub(crate) fn promised(&self, name: &str, asker: Asker) -> Option<TopicConfig> {
        let is_for_a_group =
            names::retrying_group(name).is_some_and(|it| self.catalog.groups.contains_key(it));
        is_for_a_group.then_some(TopicConfig::with_queues(1)).or_else(|| self.settings.promised(name, asker))
    }

    /// What to tell a name server: every topic, and those that a client of any kind is promised.
    pub fn routes(&self) -> impl Iterator<Item = (Arc<str>, TopicConfig)> {
        let groups = self.catalog.groups.keys().map(|group| &**group).chain([names::TOOLS_GROUP]);
        let usual = names::TEMPLATE_TOPICS.into_iter().chain([names::TRACE_TOPIC]).map(String::from);
        let promised =
            groups.map(names::retry_topic).chain(usual).chain([names::reply_topic(&self.settings.cluster)]);
        let names = self.catalog.topics.keys().cloned().chain(promised.map(Arc::from));
        names.filter_map(|name| self.route(&name, Asker::Patient).ok().map(|config| (name, config)))
    }

    /// It rises whenever [`Self::routes`] may have changed.
    pub fn route_changes(&self) -> u64 {
        self.route_changes
    }

    /// Why a producer that asked for this topic's route will find no queue to send to, if it will.
    pub fn obstacle_to_sending(&self, name: &str) -> Option<Refusal> {
        match self.catalog.topics.get(name) {
            Some(topic) => self.check_writable(name, topic).err(),
            // The missing topic that led a producer to ask for a template was reported by its own name.
            None if names::TEMPLATE_TOPICS.contains(&name) || names::belongs_to_a_group(name) => None,
            None if names::is_reply_topic(name, &self.settings.cluster) => None,
            None if !self.settings.auto_create_topics => Some(self.no_topic(name)),
            None => names::check_topic(name).and_then(|()| self.check_broker_writable(name)).err(),
        }
    }

    pub(crate) fn check_broker_writable(&self, name: &str) -> Result<(), Refusal> {
        if !self.settings.permission.writes() {
            refuse!(
                Forbidden,
                "this broker takes no messages, for topic {} or any other; set brokerPermission=6",
                quoted(name)
            );
        }
        Ok(())
    }

    pub(crate) fn check_writable(&self, name: &str, topic: &Topic) -> Result<(), Refusal> {
        self.check_broker_writable(name)?;
        let TopicConfig { permission, write_queues, .. } = topic.config;
        if !permission.writes() {
            refuse!(
                Forbidden,
                "topic {name} has permission {}, which forbids sending; {}",
                permission.0,
                self.update_hint(name, "-p 6")
            );
        }
        if write_queues == 0 {
            refuse!(Forbidden, "topic {name} has no write queues; {}", self.update_hint(name, "-w 4"));
        }
        Ok(())
    }

    pub(crate) fn check_readable(&self, name: &str, topic: &Topic) -> Result<(), Refusal> {
        if !self.settings.permission.reads() {
            refuse!(Forbidden, "this broker serves no messages; set brokerPermission=6");
        }
        let permission = topic.config.permission;
        if !permission.reads() {
            refuse!(
                Forbidden,
                "topic {name} has permission {}, which forbids consuming; {}",
                permission.0,
                self.update_hint(name, "-p 6")
            );
        }
        Ok(())
    }

    /// One of an existing topic's queues, whether or not it is readable now.
    pub(crate) fn queue(&self, name: &str, queue: u32) -> Result<QueueKey, Refusal> {
        let topic = self.catalog.topics.get(name).ok_or_else(|| self.no_topic(name))?;
        if queue >= limits::QUEUES_PER_TOPIC {
            refuse!(BadArgument, "topic {name} has no queue {queue}; refresh its route");
        }
        Ok(topic.queue(queue))
    }

    pub(crate) fn no_topic(&self, name: &str) -> Refusal {
        if let Err(illegal) = names::check_topic(name) {
            return crate::Reason::NoTopic.because(illegal.text);
        }
        crate::Reason::NoTopic.because(if self.settings.auto_create_topics {
            format!("topic {name} does not exist; its first send will create it")
        } else {
            format!(
                "topic {name} does not exist and autoCreateTopicEnable is off; {}",
                self.update_hint(name, "-r 4 -w 4")
            )
        })
    }

    fn update_hint(&self, name: &str, flags: &str) -> String {
        format!("run `mqadmin updateTopic -c {} -t '{name}' {flags}`", self.settings.cluster)
    }

    /// Sorted.
    pub fn topic_names(&self) -> Vec<String> {
        let template = self.settings.auto_create_topics.then_some(names::TEMPLATE_TOPICS[0]);
        let mut names: Vec<_> =
            self.catalog.topics.keys().map(|name| &**name).chain(template).map(String::from).collect();
        names.sort_unstable();
        names
    }
}
