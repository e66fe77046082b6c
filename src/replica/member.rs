//! A node that has its cluster: starting its Raft, and its round of small duties.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use apogee_store::{EntryIndex, Intake, StoreId};
use openraft::async_runtime::WatchReceiver;
use openraft::{Config, SnapshotPolicy};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::journal::Journal;
use super::machine::Machine;
use super::network::Network;
use super::node::{Node, Options};
use super::types::{NodeId, Raft};
use super::{catch_up, tenure};
use crate::engine::{Engine, Follower};

const ROUND: Duration = Duration::from_millis(100);

pub struct Member {
    pub node: Arc<Node>,
    pub store: StoreId,
    pub raft: Raft,
    pub machine: Arc<Machine>,
    /// Held while a copy is being received.
    pub intake: Arc<tokio::sync::Mutex<Intake>>,
    /// Held while the members are being changed.
    pub changing: tokio::sync::Mutex<()>,
    /// How far this node had got in each of the last few rounds, newest first.
    pub applied_lately: Mutex<VecDeque<EntryIndex>>,
    /// Tells the present tenure whom to hand over to.
    pub handover: Mutex<Option<oneshot::Sender<NodeId>>>,
}

impl Member {
    pub async fn start(node: Arc<Node>, store: StoreId) -> anyhow::Result<Self> {
        let opener = node.clone();
        let open = move || {
            let follower = Engine::open_follower(opener.disk.clone(), &opener.setup)?;
            anyhow::Ok((follower.engine.open_intake()?, follower))
        };
        let (intake, Follower { engine, log, lineage, first }) = node.host.pool.run(open).await?;
        let journal = Journal::new(node.clone(), store, log, lineage, first);
        tokio::spawn(node.ended.clone().run_until_cancelled_owned(journal.clone().write()));
        let machine = Machine::start(node.clone(), journal.clone(), engine);
        let config = Arc::new(raft_config(&node.options).validate()?);
        let raft = Raft::new(node.id, config, Network(node.clone()), journal, machine.clone()).await?;
        let (intake, (changing, applied_lately, handover)) = (Arc::new(intake.into()), Default::default());
        Ok(Self { node, store, raft, machine, intake, changing, applied_lately, handover })
    }

    /// Runs until something fails.
    pub async fn run(&self) -> anyhow::Result<()> {
        tokio::select! {
            biased;
            outcome = tenure::hold_office(self) => Ok(outcome?),
            outcome = self.keep_house() => outcome,
            () = self.fill_seats() => Ok(()),
        }
    }

    /// Returns once nothing more is written. The node must have ended.
    pub async fn stop(&self) {
        self.machine.engine().stop_waiting();
        self.machine.engine().ended.cancel();
        self.raft.shutdown().await.expect("Raft panicked");
        self.machine.close().await;
    }

    /// Brings the node's status up to date.
    pub fn publish(&self) {
        let (engine, seats) = (self.machine.engine(), self.seats());
        let term = self.raft.server_metrics().borrow_watched().vote.leader_id.term;
        let figures = (term, engine.applied().index, Some(engine.space()));
        self.node.presence.update(|status| {
            (status.term, status.applied, status.space) = figures;
            // A node that is joining, or has been removed, goes on watching those that it was given.
            if seats.contains_key(&status.id.number) {
                status.members = seats;
            } else {
                status.members.values_mut().for_each(|seat| seat.voter = None);
            }
        });
    }

    async fn keep_house(&self) -> anyhow::Result<()> {
        let Node { id, options, presence, complaints, .. } = &*self.node;
        let mut has_advised = false;
        loop {
            self.raft.metrics().borrow_watched().running_state.clone()?;
            self.publish();
            let (own, peers) = (presence.own(), presence.peers());
            let heard = || peers.values().filter_map(|peer| peer.heard());
            let spaces = heard().filter(|it| own.counts_as_voter(it.id)).filter_map(|status| status.space);
            self.machine.engine().note_others_space(spaces.min_by_key(|space| space.free));

            if heard().any(|it| it.serves_in.is_some() && !it.members.contains_key(&id.number)) {
                let command = format!("apogee cluster add {}={}", id.number, options.peers[&id.number]);
                complaints.log(format!("this node is not a member; stop it, or run `{command}`"));
            }
            // Were it wiped, it would look for its cluster only among those.
            if own.members.keys().any(|it| !options.peers.contains_key(it))
                && !std::mem::replace(&mut has_advised, true)
            {
                tracing::warn!("--peers lacks some of the members; list them all before the next start");
            }
            catch_up::release_entries(self).await?;
            sleep(ROUND).await;
        }
    }
}

fn raft_config(options: &Options) -> Config {
    Config {
        election_timeout_min: options.election_ms.start,
        election_timeout_max: options.election_ms.end,
        heartbeat_interval: 100,
        // So that a node which was cut off does not depose a sound leader when it returns.
        enable_pre_vote: Some(true),
        backoff: Some("50ms 100ms ...200ms".into()),
        // Appends are bounded by bytes instead.
        max_payload_entries: 4096,
        // Retention decides.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        install_snapshot_timeout: 7 * 24 * 3_600_000,
        ..Config::default()
    }
}
