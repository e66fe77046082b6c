//! What each node says of itself, to every other, several times a second.
//!
//! It tells a node where to relay clients and what to put in routes. No guarantee rests on it. No other lock
//! is taken under its own, but the duty's.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use apogee_store::EntryIndex;
use apogee_store::disk::Space;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::channel::{self, within};
use super::handshake::{self, Purpose};
use super::host::Stream;
use super::identity::Cluster;
use super::node::{FOREIGN, Node};
use super::types::{NodeId, Number};
use crate::duty::{Duty, Leader, Post, Tenure};

const REPEAT: Duration = Duration::from_millis(200);
const SILENCE: Duration = Duration::from_secs(1);
const REDIAL: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub id: NodeId,
    pub cluster: Option<Cluster>,
    /// It has a single node's messages, and no cluster yet.
    pub has_data: bool,
    pub release: String,
    /// Its broker's `host:port` in routes.
    pub broker: String,
    /// As in `--peers`, until its log names any.
    pub members: BTreeMap<Number, Seat>,
    /// The term in which it serves clients.
    pub serves_in: Option<u64>,
    pub term: u64,
    pub applied: EntryIndex,
    pub space: Option<Space>,
    pub is_leaving: bool,
}

impl Status {
    pub fn counts_as_voter(&self, id: NodeId) -> bool {
        self.members.get(&id.number).is_some_and(|seat| seat.voter == Some(id))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    pub address: String,
    /// A member that is still catching up has none.
    pub voter: Option<NodeId>,
}

#[derive(Debug, Clone)]
pub struct Peer {
    pub address: String,
    /// The last that was heard.
    pub status: Option<Status>,
    pub heard_at: Instant,
    /// Why it is not heard now. With neither this nor a status, it has not been tried yet.
    pub problem: Option<String>,
    /// Cancelled, and replaced, when it is no longer heard.
    pub contact: CancellationToken,
}

impl Peer {
    pub fn heard(&self) -> Option<&Status> {
        self.status.as_ref().filter(|_| self.problem.is_none())
    }
}

pub struct Presence {
    own: watch::Sender<Status>,
    others: Mutex<Others>,
    post: Arc<Post>,
}

#[derive(Default)]
struct Others {
    peers: BTreeMap<Number, Peer>,
    tenure: Option<Arc<Tenure>>,
    /// When a client may last have been told that this node is the master.
    listed_at: Option<Instant>,
}

impl Presence {
    pub fn new(status: Status, post: Arc<Post>) -> Self {
        Self { own: watch::Sender::new(status), others: Mutex::default(), post }
    }

    pub fn own(&self) -> Status {
        self.own.borrow().clone()
    }

    pub fn update(&self, change: impl FnOnce(&mut Status)) {
        self.own.send_if_modified(|status| {
            let before = status.clone();
            change(status);
            *status != before
        });
    }

    pub fn peers(&self) -> BTreeMap<Number, Peer> {
        self.others.lock().peers.clone()
    }

    pub fn peer(&self, number: Number) -> Option<Peer> {
        self.others.lock().peers.get(&number).cloned()
    }

    pub fn hears(&self, number: Number) -> bool {
        self.others.lock().peers.get(&number).is_some_and(|peer| peer.heard().is_some())
    }

    /// Whether any other node has been heard to have a broker at this address.
    pub fn knows_broker(&self, address: &str) -> bool {
        self.others.lock().peers.values().flat_map(|peer| &peer.status).any(|it| it.broker == address)
    }

    pub fn shares_address(&self) -> bool {
        let own = self.own.borrow().broker.clone();
        self.knows_broker(&own)
    }

    pub fn listed_at(&self) -> Option<Instant> {
        self.others.lock().listed_at
    }

    pub fn set_tenure(&self, tenure: Option<Arc<Tenure>>) {
        self.update(|status| status.serves_in = tenure.as_ref().map(|tenure| tenure.term));
        self.change(|others| (others.tenure, others.listed_at) = (tenure, Some(Instant::now())));
    }

    /// Every connection watches the duty, so it is touched only when it changes.
    fn change(&self, change: impl FnOnce(&mut Others)) {
        let others = &mut *self.others.lock();
        change(others);
        let serving =
            others.peers.iter().filter_map(|(number, peer)| Some((peer.heard()?.serves_in?, number, peer)));
        let leader = serving.max_by_key(|&(term, ..)| term);
        let duty = match (&others.tenure, leader) {
            (Some(tenure), _) => Duty::Serve(tenure.clone()),
            (None, Some((_, &number, peer))) => Duty::Relay(Leader { number, address: peer.address.clone() }),
            (None, None) => Duty::Wait(Instant::now()),
        };
        self.post.duty.send_if_modified(|current| {
            let is_same = match (&*current, &duty) {
                (Duty::Serve(current), Duty::Serve(new)) => Arc::ptr_eq(current, new),
                (Duty::Relay(current), Duty::Relay(new)) => current == new,
                (current, new) => matches!((current, new), (Duty::Wait(_), Duty::Wait(_))),
            };
            *current = if is_same { current.clone() } else { duty };
            !is_same
        });
    }

    /// The brokers' addresses by their ids in routes. With no leader this node is listed as the master,
    /// since it will relay to whichever comes.
    pub fn addresses(&self) -> BTreeMap<u64, String> {
        let (own, others) = (self.own(), &mut *self.others.lock());
        let master = match &*self.post.duty.borrow() {
            Duty::Relay(leader) => others.peers.get(&leader.number).and_then(Peer::heard),
            _ => None,
        };
        others.listed_at = if master.is_none() { Some(Instant::now()) } else { others.listed_at };
        let master = master.unwrap_or(&own);
        let mut addresses = BTreeMap::from([(0, master.broker.clone())]);
        for status in others.peers.values().filter_map(Peer::heard).chain([&own]) {
            // Behind a floating address, all have the same.
            if master.counts_as_voter(status.id)
                && !status.is_leaving
                && addresses.values().all(|address| *address != status.broker)
            {
                addresses.insert(status.id.number.into(), status.broker.clone());
            }
        }
        addresses
    }

    pub async fn report(&self, stream: &mut impl Stream) -> io::Result<()> {
        let mut own = self.own.subscribe();
        loop {
            let status = own.borrow_and_update().clone();
            within(SILENCE, channel::send(stream, &status, &[])).await?;
            let _ = timeout(REPEAT, own.changed()).await;
        }
    }
}

/// Keeps watching whichever nodes are members, for ever.
pub async fn watch_members(node: Arc<Node>) {
    let (mut tasks, mut watched) = (JoinSet::new(), BTreeMap::<Number, (String, AbortHandle)>::new());
    let mut own = node.presence.own.subscribe();
    loop {
        let mut members = own.borrow_and_update().members.clone();
        members.remove(&node.id.number);
        let is_stale = |number: &Number, (address, _): &mut (String, _)| {
            members.get(number).is_none_or(|seat| seat.address != *address)
        };
        for (number, (_, task)) in watched.extract_if(.., is_stale) {
            task.abort();
            node.presence.change(|others| drop(others.peers.remove(&number)));
        }
        for (number, Seat { address, .. }) in members {
            watched.entry(number).or_insert_with(|| {
                let peer = Peer {
                    address: address.clone(),
                    status: None,
                    heard_at: Instant::now(),
                    problem: None,
                    contact: CancellationToken::new(),
                };
                node.presence.change(|others| drop(others.peers.insert(number, peer)));
                (address.clone(), tasks.spawn(watch(node.clone(), number, address)))
            });
        }
        while tasks.try_join_next().is_some() {}
        own.changed().await.expect("the node has the sender");
    }
}

async fn watch(node: Arc<Node>, number: Number, address: String) {
    let note = |change: &dyn Fn(&mut Peer)| {
        node.presence.change(|others| others.peers.get_mut(&number).into_iter().for_each(change));
    };
    loop {
        let listen = async {
            let mut stream = node.connect(number, &address, Purpose::Watch).await?;
            loop {
                let (status, _) = within(SILENCE, channel::receive::<Status>(&mut stream)).await?;
                if status
                    .cluster
                    .zip(node.identity.lock().cluster)
                    .is_some_and(|(theirs, ours)| theirs != ours)
                {
                    return Err(io::Error::new(io::ErrorKind::PermissionDenied, FOREIGN));
                }
                if !node.presence.hears(number) {
                    tracing::info!("node {number} at {address} is up");
                }
                note(&|peer| {
                    (peer.status, peer.heard_at, peer.problem) = (Some(status.clone()), Instant::now(), None)
                });
            }
        };
        let Err(error): io::Result<std::convert::Infallible> = listen.await;
        if handshake::is_refusal(&error) {
            node.complaints.log(format!("cannot work with node {number} at {address}: {error}"));
        } else if node.presence.hears(number) {
            tracing::warn!("node {number} at {address} is down: {error}");
        }
        note(&|peer| {
            peer.problem = Some(error.to_string());
            std::mem::take(&mut peer.contact).cancel();
        });
        sleep(REDIAL).await;
    }
}
