//! RocketMQ's TCP protocol. These modules translate requests and answers; the rules are the broker's.
//!
//! [`connection`] takes a client to the leader, here or through a [`relay`]. There [`conversation`] moves
//! bytes, [`session`] tracks requests, [`dispatch`] finds their handlers, and
//! [`outbox`] keeps each answer back until what it reports is committed.

mod admin;
mod admission;
mod budget;
mod connection;
mod consumers;
mod conversation;
mod dispatch;
mod exchange;
mod inbox;
mod lookup;
mod name_server;
mod outbox;
mod polls;
mod pop;
mod pull;
mod queues;
mod recall;
mod relay;
mod reply;
mod request_reply;
mod send;
mod session;
mod transactions;

use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use apogee_broker::{Asker, ConnectionId};
use apogee_wire::{Frame, Header, Language};

pub use budget::Budget;
pub use connection::serve;
pub use name_server::NameServer;

use crate::complaints::Complaints;
use crate::duty::Origin;
use crate::engine::Engine;
use crate::routes::{BrokerAddress, LocalBroker};

/// Threads for reads that wait for the disk. More would only queue in the device.
pub const COLD_THREADS: usize = 32;

/// What all connections to the broker share.
pub struct Front {
    pub broker: Arc<LocalBroker>,
    pub budget: Arc<Budget>,
    pub complaints: Complaints,
}

/// One connection, at the engine that serves it.
#[derive(Clone)]
struct Link {
    front: Arc<Front>,
    engine: Arc<Engine>,
    id: ConnectionId,
    origin: Origin,
}

impl Link {
    fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Clients dial this when they look a message up by its id.
    fn store_host(&self) -> SocketAddrV4 {
        let BrokerAddress { ip, port, .. } = self.front.broker.address;
        SocketAddrV4::new(ip.unwrap_or_else(|| as_ipv4(self.origin.local.ip())), port)
    }

    fn born_host(&self) -> SocketAddrV4 {
        SocketAddrV4::new(as_ipv4(self.origin.peer.ip()), self.origin.peer.port())
    }

    /// Logs a line about this client, at most once a minute.
    fn complain(&self, text: impl std::fmt::Display) {
        self.front.complaints.about(self.origin.peer, text);
    }
}

/// Records stay IPv4, since Java before 4.6.0 misreads any other.
fn as_ipv4(ip: IpAddr) -> Ipv4Addr {
    match ip.to_canonical() {
        IpAddr::V4(ip) => ip,
        IpAddr::V6(ip) if ip.is_loopback() => Ipv4Addr::LOCALHOST,
        IpAddr::V6(_) => Ipv4Addr::UNSPECIFIED,
    }
}

struct Request<'a> {
    header: Header<'a>,
    body: &'a [u8],
}

impl<'a> Request<'a> {
    /// Takes the first off `input`, if it is whole. After an error no other can be found.
    fn split(input: &mut &'a [u8]) -> Result<Option<Self>, String> {
        let Some(frame) = Frame::split(input).map_err(|error| error.to_string())? else { return Ok(None) };
        Ok(Some(Self { header: Header::parse(&frame).map_err(reply::abridged)?, body: frame.body }))
    }

    /// Go's consumer refuses to start unless all its topics have routes.
    fn asker(&self) -> Asker {
        if self.header.language == Language::Go { Asker::Impatient } else { Asker::Patient }
    }

    /// Java after 5.3.3 looks for a missing route only every 30 s, however often it is told to rebalance.
    fn rebalances_without_lookup(&self) -> bool {
        const LAST_VERSION_WITH_LOOKUP: i32 = 479;
        self.header.version > LAST_VERSION_WITH_LOOKUP
    }

    /// Go, and Java before 4.3.0, go on waiting for answers after their connection is reset. Java 4 does
    /// after an orderly close, and a load balancer turns a reset into that.
    fn overlooks_dead_connections(&self, link: &Link) -> bool {
        const FIRST_TO_NOTICE_A_RESET: i32 = 273;
        const FIRST_TO_NOTICE_A_CLOSE: i32 = 453;
        let is_balanced = link.front.broker.replica.as_ref().is_some_and(|replica| replica.shares_address());
        let first_watchful = if is_balanced { FIRST_TO_NOTICE_A_CLOSE } else { FIRST_TO_NOTICE_A_RESET };
        self.header.language == Language::Go || self.header.version < first_watchful
    }

    /// The client's retry limit. Before 3.4.9 the field, if sent, means nothing.
    fn max_retries(&self, field: &'static str) -> Result<Option<u32>, reply::Failure> {
        const FIRST_VERSION: i32 = 121;
        let limit =
            self.header.fields.optional::<i32>(field)?.filter(|_| self.header.version >= FIRST_VERSION);
        Ok(limit.and_then(|limit| limit.try_into().ok()))
    }

    fn json<T: serde::de::DeserializeOwned>(&self) -> Result<T, reply::Failure> {
        serde_json::from_slice(self.body).map_err(|error| {
            reply::Failure::bad_request(format_args!(
                "the body of request {} is malformed: {error}",
                self.header.code
            ))
        })
    }
}
