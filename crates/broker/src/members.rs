//! The consumers that are connected now, by group.
//!
//! Clients divide a group's queues among themselves. The broker's part is to give every member the
//! same list, and to say at once when it changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use apogee_store::{Millis, QueueKey, QueueOffset};
use foldhash::{HashMap, HashSet};

use crate::schedule::Alarm;
use crate::{Broker, Event, Filter, Refusal, Role, names};

/// Four heartbeats.
const EXPIRY_MS: u64 = 120_000;
const EXPIRY_CHECK_MS: u64 = 10_000;

/// Clients refresh routes this often.
const ROUTE_REFRESH_MS: u64 = 30_000;
/// A consumer that lacks a topic's route fetches it during one rebalance and uses it in the next.
/// Notices that arrive together count as one, and Java 5 leaves a second between rebalances.
const NEW_TOPIC_NOTICES_MS: [u64; 5] = [0, 100, 400, 1200, 2400];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub u64);

/// One consumer, as its heartbeat describes it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Consumer {
    pub client_id: Arc<str>,
    /// Stands for the address that it dialled. A client sends heartbeats to every replica, and each of
    /// those connections reaches the leader.
    pub entrance: u32,
    pub role: Role,
    /// By topic.
    pub filters: BTreeMap<Arc<str>, Filter>,
}

impl Consumer {
    /// Two connections that share this are two processes, or one that has reconnected.
    pub(crate) fn identity(&self) -> (&str, u32) {
        (&self.client_id, self.entrance)
    }
}

pub(crate) struct Member {
    pub consumer: Consumer,
    seen_at: Millis,
    /// When it joined and when it last acted, by the roster's sequence.
    pub joined: u64,
    pub acted: u64,
}

/// One group's members, of which there is at least one.
#[derive(Default)]
pub(crate) struct Roster {
    pub members: BTreeMap<ConnectionId, Member>,
    pub sequence: u64,
    pub repeats_an_id: bool,
    /// The topics on whose filter the members disagree, with each of the filters.
    pub rival_filters: HashMap<Arc<str>, Vec<Filter>>,
    /// Messages before this that fell between those filters are in the dead letters already.
    pub buried_until: HashMap<QueueKey, QueueOffset>,
    /// Who last pulled each queue.
    pub readers: HashMap<QueueKey, ConnectionId>,
}

#[derive(Default)]
pub(crate) struct Members {
    by_group: HashMap<Arc<str>, Roster>,
    by_connection: HashMap<ConnectionId, HashSet<Arc<str>>>,
}

impl Members {
    pub fn roster(&self, group: &str) -> Option<&Roster> {
        self.by_group.get(group)
    }

    pub fn roster_mut(&mut self, group: &str) -> Option<&mut Roster> {
        self.by_group.get_mut(group)
    }

    pub fn consumer(&self, group: &str, connection: ConnectionId) -> Option<&Consumer> {
        self.roster(group)?.members.get(&connection).map(|member| &member.consumer)
    }

    /// The client behind a request about `queue`. Some send those on a second connection.
    pub fn reader(&self, group: &str, connection: ConnectionId, queue: QueueKey) -> Option<Arc<str>> {
        let last_to_pull = || self.consumer(group, *self.roster(group)?.readers.get(&queue)?);
        self.consumer(group, connection).or_else(last_to_pull).map(|consumer| consumer.client_id.clone())
    }

    /// The groups whose queues the connection's client shares and is in by no other, each with its id.
    pub fn sole_memberships(&self, connection: ConnectionId) -> Vec<(Arc<str>, Arc<str>)> {
        let sole = |group: &Arc<str>| {
            let Consumer { client_id, role, .. } = self.consumer(group, connection)?;
            let namesakes =
                self.roster(group)?.members.values().filter(|it| it.consumer.client_id == *client_id);
            (*role != Role::Broadcast && namesakes.count() == 1).then(|| (group.clone(), client_id.clone()))
        };
        self.by_connection.get(&connection).into_iter().flatten().filter_map(sole).collect()
    }

    pub fn note_reader(&mut self, group: &str, queue: QueueKey, connection: ConnectionId) {
        self.roster_mut(group).map(|roster| roster.readers.insert(queue, connection));
    }

    pub fn note_burial(&mut self, group: &str, queue: QueueKey, until: QueueOffset) {
        self.roster_mut(group).map(|roster| roster.buried_until.insert(queue, until));
    }

    pub fn forget_burials(&mut self, group: &str) {
        self.roster_mut(group).into_iter().for_each(|roster| roster.buried_until.clear());
    }
}

impl Broker {
    pub fn heartbeat(
        &mut self,
        connection: ConnectionId,
        group: &str,
        consumer: Consumer,
        now: Millis,
    ) -> Result<(), Refusal> {
        self.introduce(connection, &consumer.client_id)?;
        consumer.filters.keys().try_for_each(|topic| names::check_topic(topic))?;
        self.use_group(group)?;
        self.note_seen(group, now);
        let group: Arc<str> = group.into();
        let changed = self.members.consumer(&group, connection) != Some(&consumer);
        if changed {
            if consumer.role != Role::Broadcast {
                self.topic_or_new(&names::retry_topic(&group), 1, now)?;
            }
            for (topic, filter) in &consumer.filters {
                self.subscribe(&group, topic, filter, consumer.role, now)?;
            }
            self.remember_member(&group, &consumer.client_id, consumer.role != Role::Broadcast);
        }
        // The client may have asked for a young topic's route just before it was created.
        let is_young = |name: &Arc<str>| {
            let topic = self.catalog.topics.get(name).filter(|_| !names::belongs_to_a_group(name));
            topic.is_some_and(|topic| now - topic.created_at < ROUTE_REFRESH_MS)
        };
        let may_lack_a_route = changed && consumer.filters.keys().any(is_young);

        self.alarms.set_within(now, EXPIRY_CHECK_MS, Alarm::ExpireMembers);
        self.members.by_connection.entry(connection).or_default().insert(group.clone());
        let roster = self.members.by_group.entry(group.clone()).or_default();
        roster.sequence += 1;
        if !roster.members.contains_key(&connection) {
            let namesakes =
                roster.members.iter().filter(|(_, other)| other.consumer.identity() == consumer.identity());
            self.events.extend(namesakes.map(|(&connection, _)| Event::Probe { connection }));
        }
        let joined = roster.members.get(&connection).map_or(roster.sequence, |member| member.joined);
        roster.members.insert(connection, Member { consumer, seen_at: now, joined, acted: roster.sequence });
        if changed || roster.repeats_an_id {
            self.review(&group);
        }
        if may_lack_a_route {
            self.lead_to_new_topic(&group, now);
        } else if changed {
            self.ask_to_rebalance(&group);
        }
        Ok(())
    }

    /// The client ids of the group's members, sorted. A client that has reconnected before its old
    /// connection is seen to close is listed once, or some queues would go to nobody.
    pub fn members(&self, group: &str) -> Vec<String> {
        let members = self.members.by_group.get(group).into_iter().flat_map(|roster| roster.members.values());
        let ids: BTreeSet<_> = members.map(|member| &*member.consumer.client_id).collect();
        ids.into_iter().map(String::from).collect()
    }

    /// The client is leaving the group, on whichever connection it joined.
    pub fn unregister(&mut self, group: &str, client_id: &str) {
        let Some(group) = self.catalog.groups.get_key_value(group).map(|(name, _)| name.clone()) else {
            return;
        };
        self.dismiss(&group, |_, member| &*member.consumer.client_id == client_id);
        self.remember_member(&group, &client_id.into(), false);
    }

    pub fn disconnect(&mut self, connection: ConnectionId) {
        self.note_disconnect(connection);
        self.producers.disconnect(connection);
        for group in self.members.by_connection.remove(&connection).unwrap_or_default() {
            self.dismiss(&group, |its_connection, _| its_connection == connection);
        }
    }

    pub(crate) fn expire_members(&mut self, now: Millis) {
        for group in self.members.by_group.keys().cloned().collect::<Vec<_>>() {
            self.dismiss(&group, |_, member| now - member.seen_at > EXPIRY_MS);
        }
        if !self.members.by_group.is_empty() {
            self.alarms.set_within(now, EXPIRY_CHECK_MS, Alarm::ExpireMembers);
        }
    }

    fn dismiss(&mut self, group: &Arc<str>, leaves: impl Fn(ConnectionId, &Member) -> bool) {
        let Members { by_group, by_connection } = &mut self.members;
        let Some(Roster { members, .. }) = by_group.get_mut(group) else { return };
        let mut left: Vec<_> =
            members.extract_if(.., |&connection, member| leaves(connection, member)).collect();
        if left.is_empty() {
            return;
        }
        for (connection, _) in &left {
            by_connection.get_mut(connection).map(|groups| groups.remove(group));
        }
        // A client may still be here on a newer connection.
        left.retain(|(_, gone)| {
            members.values().all(|member| member.consumer.client_id != gone.consumer.client_id)
        });
        if members.is_empty() {
            by_group.remove(group);
        }
        // One that is expected back keeps its place, and its queues for a moment.
        let is_expected = left.iter().any(|(_, gone)| self.is_unheard(group, &gone.consumer.client_id));
        if !is_expected {
            left.iter().for_each(|(_, gone)| self.remember_member(group, &gone.consumer.client_id, false));
            self.ask_to_rebalance(group);
        }
        self.review(group);
    }

    pub(crate) fn ask_to_rebalance(&mut self, group: &Arc<str>) {
        // While we stop, members vanish that have not left, and the rest must not take their queues.
        let connections = self
            .members
            .by_group
            .get(group)
            .filter(|_| !self.stopping)
            .into_iter()
            .flat_map(|roster| roster.members.keys());
        self.events
            .extend(connections.map(|&connection| Event::Rebalance { connection, group: group.clone() }));
    }

    /// Gets the group's members to find a new topic now, not at their next route refresh.
    pub(crate) fn lead_to_new_topic(&mut self, group: &Arc<str>, now: Millis) {
        if self.members.by_group.contains_key(group) {
            for delay in NEW_TOPIC_NOTICES_MS {
                self.alarms.set(now + delay, Alarm::Rebalance(group.clone()));
            }
        }
    }
}
