//! The clients that are connected now, for checking transactions and delivering replies.

use std::collections::BTreeSet;
use std::sync::Arc;

use apogee_store::Millis;
use foldhash::HashMap;

use crate::error::refuse;
use crate::{Broker, ConnectionId, Refusal, limits};

/// Each set holds pairs of a name and a connection, so that either can be found by the other.
#[derive(Default)]
pub(crate) struct Producers {
    by_group: BTreeSet<(Arc<str>, ConnectionId)>,
    by_client_id: BTreeSet<(Arc<str>, ConnectionId)>,
    by_connection: HashMap<ConnectionId, Client>,
}

#[derive(Default)]
struct Client {
    id: Option<Arc<str>>,
    groups: BTreeSet<Arc<str>>,
}

fn named<'a>(
    pairs: &'a BTreeSet<(Arc<str>, ConnectionId)>,
    name: &str,
) -> impl DoubleEndedIterator<Item = ConnectionId> + Clone + use<'a> {
    let name: Arc<str> = name.into();
    pairs
        .range((name.clone(), ConnectionId(0))..=(name, ConnectionId(u64::MAX)))
        .map(|&(_, connection)| connection)
}

impl Producers {
    /// Successive turns go to different producers, in case one of them cannot tell.
    pub fn any_of(&self, group: &str, turn: usize) -> Option<ConnectionId> {
        named(&self.by_group, group).rev().cycle().nth(turn)
    }

    pub fn disconnect(&mut self, connection: ConnectionId) {
        let Client { id, groups } = self.by_connection.remove(&connection).unwrap_or_default();
        id.map(|id| self.by_client_id.remove(&(id, connection)));
        for group in groups {
            self.by_group.remove(&(group, connection));
        }
    }
}

impl Broker {
    pub fn introduce(&mut self, connection: ConnectionId, client_id: &Arc<str>) -> Result<(), Refusal> {
        if client_id.len() > limits::CLIENT_ID_BYTES {
            refuse!(
                BadArgument,
                "the client id is over {} bytes; shorten the instance name",
                limits::CLIENT_ID_BYTES
            );
        }
        let Producers { by_client_id, by_connection, .. } = &mut self.producers;
        by_connection
            .entry(connection)
            .or_default()
            .id
            .replace(client_id.clone())
            .map(|old| by_client_id.remove(&(old, connection)));
        by_client_id.insert((client_id.clone(), connection));
        Ok(())
    }

    /// A request can come before its client's first heartbeat, and its reply must find the way back.
    pub(crate) fn note_requester(
        &mut self,
        connection: ConnectionId,
        client_id: &str,
    ) -> Result<(), Refusal> {
        let is_nameless =
            self.producers.by_connection.get(&connection).is_none_or(|client| client.id.is_none());
        if is_nameless && self.connection_of(client_id).is_none() {
            self.introduce(connection, &client_id.into())?;
        }
        Ok(())
    }

    /// The newest connection of the client with this id.
    pub fn connection_of(&self, client_id: &str) -> Option<ConnectionId> {
        named(&self.producers.by_client_id, client_id).next_back()
    }

    /// A heartbeat or a half message shows that the connection has a producer of this group.
    pub fn register_producer(
        &mut self,
        connection: ConnectionId,
        group: &str,
        now: Millis,
    ) -> Result<(), Refusal> {
        let groups = &mut self.producers.by_connection.entry(connection).or_default().groups;
        if groups.contains(group) {
            return Ok(());
        }
        crate::names::check_producer_group(group)?;
        if groups.len() >= limits::PRODUCER_GROUPS_PER_CONNECTION {
            refuse!(
                Full,
                "this connection has its limit of {} producer groups; let producers share a group",
                limits::PRODUCER_GROUPS_PER_CONNECTION
            );
        }
        groups.insert(group.into());
        self.producers.by_group.insert((group.into(), connection));
        self.adopt_transactions(group, now);
        Ok(())
    }

    pub fn unregister_producer(&mut self, connection: ConnectionId, group: &str) {
        if let Some(group) =
            self.producers.by_connection.get_mut(&connection).and_then(|client| client.groups.take(group))
        {
            self.producers.by_group.remove(&(group, connection));
        }
    }
}
