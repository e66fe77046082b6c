//! The first half-minute after a restart, a failover or the loss of a relaying node, when consumers are
//! alive but have not said so yet.
//!
//! Heartbeats are 30 s apart, so the broker remembers who was in each group. It goes on listing them
//! while some connection acts for the group without having introduced itself.
//!
//! Some clients do not notice that their pulls died with the old connection, and wait 30 s for them.
//! Such a client shows itself by committing an offset in a queue that nobody has pulled. It is then
//! told that it is no member, so that it drops its queues, and straight afterwards that it is one.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use apogee_store::{Millis, QueueKey};
use foldhash::{HashMap, HashSet};

use crate::catalog::Fact;
use crate::schedule::Alarm;
use crate::{Broker, ConnectionId, Event};

/// One heartbeat interval, and a little more.
const REUNION_MS: u64 = 35_000;
/// A client that has lost its way to the broker shows itself by then, if it is alive.
const RETURN_MS: u64 = 8000;

/// Clients keep their queues when given an empty list, so a list without them needs somebody else.
const STAND_IN: &str = "apogee-restarting";

/// By group. Empty once the time is up.
pub(crate) type Reunions = HashMap<Arc<str>, Reunion>;

#[derive(Default)]
pub(crate) struct Reunion {
    /// Members from before the restart that have sent no heartbeat since.
    unheard: BTreeSet<Arc<str>>,
    /// Connections that act for the group with no heartbeat, and so belong to some of them.
    strangers: HashSet<ConnectionId>,
    /// How many more member lists each stranded client is to be missing from.
    stranded: HashMap<ConnectionId, usize>,
    /// With the connection that has shown itself there.
    attended: HashMap<QueueKey, ConnectionId>,
    ends_at: Millis,
}

impl Broker {
    pub(crate) fn begin_reunions(&mut self, now: Millis) {
        let remembered = self.catalog.groups.iter().filter(|(_, group)| !group.members.is_empty());
        let reunion = |unheard| Reunion { unheard, ends_at: now + REUNION_MS, ..Reunion::default() };
        self.reunions =
            remembered.map(|(name, group)| (name.clone(), reunion(group.members.clone()))).collect();
        self.alarms.set(now + REUNION_MS, Alarm::EndReunions);
    }

    /// The connection has ended through no act of its client, which is likely to come back on another.
    pub fn lose_touch(&mut self, connection: ConnectionId, now: Millis) {
        for (group, client_id) in self.members.sole_memberships(connection) {
            let attended =
                || self.members.roster(&group).map(|roster| roster.readers.clone()).unwrap_or_default();
            let reunion = self.reunions.entry(group.clone());
            let reunion = reunion.or_insert_with(|| Reunion { attended: attended(), ..Reunion::default() });
            reunion.unheard.insert(client_id);
            reunion.ends_at = now + REUNION_MS;
            self.alarms.set(reunion.ends_at, Alarm::EndReunions);
            self.alarms.set(now + RETURN_MS, Alarm::Rebalance(group));
        }
        self.disconnect(connection);
    }

    pub(crate) fn is_unheard(&self, group: &str, client_id: &str) -> bool {
        self.reunions.get(group).is_some_and(|reunion| reunion.unheard.contains(client_id))
    }

    /// From now on a closed connection is our doing, and its client is still remembered as a member.
    pub fn begin_stopping(&mut self, now: Millis) {
        self.report_unread(now);
        self.stopping = true;
    }

    pub(crate) fn remember_member(&mut self, group: &Arc<str>, client_id: &Arc<str>, present: bool) {
        if let Some(reunion) = self.reunions.get_mut(group) {
            reunion.unheard.remove(client_id);
        }
        if !self.stopping && self.catalog.groups[group].members.contains(client_id) != present {
            self.decide(Fact::Member { group: group.clone(), client_id: client_id.clone(), present });
        }
    }

    pub(crate) fn awaits_members(&self, group: &str) -> bool {
        self.reunions.get(group).is_some_and(|reunion| !reunion.unheard.is_empty())
    }

    pub(crate) fn note_pull(&mut self, connection: ConnectionId, group: &str, queue: QueueKey) {
        if let Some(reunion) = self.reunions.get_mut(group) {
            reunion.attended.insert(queue, connection);
            reunion.strangers.insert(connection);
        }
    }

    /// A client of the kind that overlooks a dead connection has committed an offset.
    pub fn note_commit(&mut self, connection: ConnectionId, group: &str, topic: &str, queue: u32) {
        let (Ok(queue), Some(reunion)) = (self.queue(topic, queue), self.reunions.get_mut(group)) else {
            return;
        };
        if let Entry::Vacant(unattended) = reunion.attended.entry(queue) {
            unattended.insert(connection);
            reunion.strangers.insert(connection);
            // A rebalance asks for the list once for each topic.
            reunion.stranded.insert(connection, self.catalog.groups[group].subscriptions.len());
            self.events.push(Event::Rebalance { connection, group: group.into() });
        }
    }

    /// The members that the client on `connection` should divide the group's queues among.
    pub fn members_for(&mut self, connection: ConnectionId, group: &str) -> Vec<String> {
        self.note_activity(group, connection);
        let mut members = self.members(group);
        let Some(reunion) = self.reunions.get_mut(group) else { return members };
        if let Some(lists @ 1..) = reunion.stranded.get_mut(&connection) {
            *lists -= 1;
            self.events.push(Event::Rebalance { connection, group: group.into() });
            return vec![STAND_IN.into()];
        }
        if reunion.strangers.iter().any(|&stranger| self.members.consumer(group, stranger).is_none()) {
            members.extend(reunion.unheard.iter().map(|id| id.to_string()));
            members.sort_unstable();
        }
        members
    }

    pub(crate) fn note_disconnect(&mut self, connection: ConnectionId) {
        for (group, reunion) in &mut self.reunions {
            if reunion.strangers.contains(&connection) || self.members.consumer(group, connection).is_some() {
                reunion.attended.retain(|_, reader| *reader != connection);
            }
        }
        let left = self
            .reunions
            .iter_mut()
            .filter_map(|(group, it)| it.strangers.remove(&connection).then(|| group.clone()));
        left.collect::<Vec<_>>().iter().for_each(|group| self.ask_to_rebalance(group));
    }

    pub(crate) fn end_reunions(&mut self, now: Millis) {
        for (group, Reunion { unheard, .. }) in
            Vec::from_iter(self.reunions.extract_if(|_, it| it.ends_at <= now))
        {
            unheard.iter().for_each(|client_id| self.remember_member(&group, client_id, false));
            if !unheard.is_empty() {
                self.review(&group);
                self.ask_to_rebalance(&group);
            }
        }
    }
}
