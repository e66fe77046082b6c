//! One node of a replicated broker. Consensus is openraft's; this joins it to the engine.
//!
//! ```text
//! engine ─► tenure ─► Raft ─► journal ─► disk        journal ◄─ Raft ◄─ network
//!    ▲      proposes    │                               a follower
//!    └───── machine ◄───┴─ network ─► followers
//!           applies
//! ```
//!
//! Apart from Raft, nodes tell each other how they are through [`presence`], from which each works out
//! its [`Duty`] towards clients. [`founding`], [`seats`] and [`catch_up`] bring nodes in.

pub mod admin;
mod catch_up;
mod channel;
mod founding;
mod handshake;
pub mod host;
mod identity;
mod journal;
mod machine;
mod member;
mod network;
mod node;
mod presence;
mod seats;
mod tenure;
mod types;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use apogee_store::{Disk, StoreError, StoreId};
use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

pub use handshake::Secret;
pub use identity::{WIPE, detach, owner};
pub use node::Options;
pub use seats::MOST_MEMBERS;
pub use types::Number;

use self::handshake::Purpose;
use self::host::{Host, Stream};
use self::identity::Identity;
use self::member::Member;
use self::node::Node;
use self::presence::{Presence, Seat, Status};
use crate::duty::{Duty, Leader, Origin, Post};
use crate::engine::Setup;

const ROUND: Duration = Duration::from_millis(100);
/// A node that is leaving has nobody to relay to, if there has been no leader for this long.
const LONGEST_ELECTION: Duration = Duration::from_secs(3);

pub struct Replica {
    node: Arc<Node>,
    member: SetOnce<Member>,
}

impl Replica {
    /// `broker` is this node's address in routes.
    pub fn new(
        options: Options,
        setup: Setup,
        disk: Arc<dyn Disk>,
        host: Host,
        broker: String,
    ) -> anyhow::Result<Arc<Self>> {
        assert!(Duration::from_millis(options.election_ms.end) > tenure::LEASE);
        let (identity, post) = (Identity::establish(&*disk, options.number)?, Post::vacant());
        let seat =
            |(&number, address): (_, &String)| (number, Seat { address: address.clone(), voter: None });
        let status = Status {
            id: identity.node,
            cluster: identity.cluster,
            has_data: identity.cluster.is_none() && StoreId::is_in_use(&*disk)?,
            release: env!("CARGO_PKG_VERSION").into(),
            broker,
            members: options.peers.iter().map(seat).collect(),
            ..Status::default()
        };
        let node = Node {
            id: identity.node,
            presence: Presence::new(status, post.clone()),
            identity: Mutex::new(identity),
            complaints: Default::default(),
            failure: Mutex::default(),
            ended: CancellationToken::new(),
            options,
            setup,
            disk,
            host,
            post,
        };
        Ok(Arc::new(Self { node: Arc::new(node), member: SetOnce::new() }))
    }

    pub fn post(&self) -> &Arc<Post> {
        &self.node.post
    }

    /// Cancelled when the replica fails. Cancelling it stops the replica.
    pub fn ended(&self) -> &CancellationToken {
        &self.node.ended
    }

    /// Runs until it is [`Self::ended`], and returns once nothing more is written.
    pub async fn run(self: Arc<Self>) -> anyhow::Result<()> {
        let node = &self.node;
        let watching =
            tokio::spawn(node.ended.clone().run_until_cancelled_owned(presence::watch_members(node.clone())));
        if let Some(Err(error)) = node.ended.run_until_cancelled(self.take_part()).await {
            node.fail(error);
        }
        node.presence.set_tenure(None);
        if let Some(member) = self.member.get() {
            member.stop().await;
        }
        watching.await.expect("a watcher panicked");

        let Some(failure) = node.failure.lock().take() else { return Ok(()) };
        let Some(StoreError::Damaged(damage)) = failure.downcast_ref() else { return Err(failure) };
        // A restart might not come upon the damage for a long time.
        let _ = node.record(|identity| identity.damage = Some(damage.to_string())).await;
        Err(anyhow!("this replica is damaged ({damage}); {WIPE}"))
    }

    async fn take_part(&self) -> anyhow::Result<()> {
        let node = &self.node;
        let cluster = founding::find_cluster(node).await?;
        node.presence.update(|status| (status.cluster, status.has_data) = (Some(cluster), false));
        assert!(
            self.member.set(Member::start(node.clone(), cluster.store).await?).is_ok(),
            "a replica runs once"
        );
        self.member.wait().await.run().await
    }

    /// Serves a connection to the port for peers, unless it is a relayed client's: that is for the caller.
    pub async fn admit(&self, stream: &mut impl Stream, from: &str) -> Option<Origin> {
        // Taken first, since the handshake can check the caller's cluster only once this node has one.
        let (node, member) = (&self.node, self.member.get());
        let purpose = match handshake::answer(stream, &node.options.secret, |it| node.judge(it)).await {
            Ok(Purpose::Relay(origin)) => return Some(origin),
            Ok(purpose) => purpose,
            Err(error) if handshake::is_refusal(&error) => {
                node.complaints.log(format!("refused a peer at {from}: {error}"));
                return None;
            }
            Err(_) => return None,
        };
        let serve = async {
            match (purpose, member) {
                (Purpose::Watch, _) => node.presence.report(stream).await,
                (Purpose::Raft(id), Some(member)) if id == node.id => network::serve(member, stream).await,
                (Purpose::Raft(_) | Purpose::Relay(_), _) => Ok(()),
                (Purpose::Admin, _) => {
                    let (command, _) = channel::within(LONGEST_ELECTION, channel::receive(stream)).await?;
                    channel::send(stream, &self.obey(command).await, &[]).await
                }
            }
        };
        // Its caller will connect again.
        let _ = node.unless_ended(serve).await;
        None
    }

    /// Makes a connection to the leader stand for a client's.
    pub async fn introduce_client(
        &self,
        stream: &mut impl Stream,
        leader: &Leader,
        origin: Origin,
    ) -> io::Result<()> {
        self.node
            .introduce(
                stream,
                leader.number,
                Purpose::Relay(Origin { hops: origin.hops + 1, via: Some(self.node.id.number), ..origin }),
            )
            .await
    }

    pub fn hears(&self, number: Number) -> bool {
        self.node.presence.hears(number)
    }

    /// Cancelled when the node is no longer heard. `None` if it is not heard now.
    pub fn contact(&self, number: Number) -> Option<CancellationToken> {
        self.node
            .presence
            .peer(number)
            .filter(|peer| peer.heard().is_some())
            .map(|peer| peer.contact.child_token())
    }

    pub fn is_leaving(&self, number: Number) -> bool {
        self.node.presence.peer(number).and_then(|peer| peer.status).is_some_and(|status| status.is_leaving)
    }

    /// The brokers' addresses by their ids in routes.
    pub fn addresses(&self) -> BTreeMap<u64, String> {
        self.node.presence.addresses()
    }

    /// Whether this is, or was, the address of one of the cluster's brokers.
    pub fn knows_broker(&self, address: &str) -> bool {
        self.node.presence.knows_broker(address)
    }

    /// Whether the nodes are behind one floating address.
    pub fn shares_address(&self) -> bool {
        self.node.presence.shares_address()
    }

    /// The id and the term that this node registers under, if it has a place in routes of its own.
    pub fn standing(&self) -> Option<(u64, u64)> {
        let own = self.node.presence.own();
        let follows = (own.counts_as_voter(own.id) && !self.shares_address())
            .then_some((own.id.number.into(), own.term));
        own.serves_in.map(|term| (0, term)).or(follows)
    }

    /// Why there is no leader.
    pub fn vacancy(&self) -> String {
        let (own, presence) = (self.node.presence.own(), &self.node.presence);
        let down = own.members.keys().filter(|&&number| number != own.id.number && !presence.hears(number));
        let down = Vec::from_iter(down.map(Number::to_string)).join(", ");
        let cause = match (own.cluster, &*down) {
            (_, "") => "its nodes have not yet elected one".into(),
            (None, _) => format!("a new cluster needs all its nodes, and these are not up: {down}"),
            (Some(_), _) => format!(
                "it needs a majority of its {} nodes, and these cannot be reached: {down}",
                own.members.len()
            ),
        };
        format!("broker {} has no leader at node {}: {cause}", self.node.setup.settings.broker, own.id.number)
    }

    /// Hands over if it leads, and returns once no client should still take this node for the master.
    pub async fn leave(&self, linger: Duration) {
        let presence = &self.node.presence;
        presence.update(|status| status.is_leaving = true);
        let mut has_warned = false;
        while let Some(member) = self.member.get() {
            let duty = self.node.post.duty.borrow().clone();
            let remaining = presence.listed_at().and_then(|at| linger.checked_sub(at.elapsed()));
            match (duty, remaining) {
                (Duty::Serve(_), _) if member.hand_over(None).await.is_ok() => {}
                (Duty::Wait(since), Some(_)) if since.elapsed() < LONGEST_ELECTION => sleep(ROUND).await,
                (Duty::Relay(_), Some(remaining)) if !self.shares_address() => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::info!(
                            "relaying for {remaining:.0?}, until clients have new routes; a second signal stops at once"
                        );
                    }
                    sleep(ROUND).await;
                }
                _ => break,
            }
        }
    }
}
