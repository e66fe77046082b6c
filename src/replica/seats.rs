//! Changes to who is a member, and to who leads.
//!
//! Adding a node only keeps a place for its number. The leader fills places by itself: whichever node is
//! heard at one is sent the log, and gets that number's vote once it has caught up. So a node that was
//! wiped comes back the same way as a new one, and never with its old vote.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, ChangeMembers};
use tokio::time::{sleep, timeout};

use super::member::Member;
use super::presence::{Seat, Status};
use super::types::{Membership, NodeId, Number};
use crate::duty::Duty;

pub const MOST_MEMBERS: usize = 9;
const ROUND: Duration = Duration::from_millis(200);
/// A node has caught up when it has applied what the leader had this many rounds ago.
const ROUNDS_BEHIND: usize = 3;
const PATIENCE: Duration = Duration::from_secs(5);

type Change = ChangeMembers<NodeId, BasicNode>;

/// A node counts as a voter only once that is settled, since an operator may wipe another on that word.
fn seats(membership: &Membership, committed: &Membership) -> BTreeMap<Number, Seat> {
    let sets = || membership.get_joint_config().iter().chain(committed.get_joint_config());
    let seat = |(id, node): (&NodeId, &BasicNode)| {
        let is_it = |voter: &NodeId| voter.number == id.number && sets().all(|voters| voters.contains(voter));
        (id.number, Seat { address: node.addr.clone(), voter: membership.voter_ids().find(is_it) })
    };
    membership.nodes().map(seat).collect()
}

impl Member {
    fn membership(&self) -> Membership {
        self.raft.server_metrics().borrow_watched().membership_config.membership().clone()
    }

    pub fn seats(&self) -> BTreeMap<Number, Seat> {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        seats(metrics.membership_config.membership(), metrics.committed_membership_config.membership())
    }

    fn has_caught_up(&self, status: &Status) -> bool {
        self.applied_lately.lock().back().is_none_or(|&applied| status.applied >= applied)
    }

    async fn change(&self, change: Change) -> Result<(), String> {
        let outcome = timeout(PATIENCE, self.raft.change_membership(change, false)).await;
        let outcome =
            outcome.map_err(|_| "no majority has confirmed the change yet; see `apogee cluster status`")?;
        outcome.map(drop).map_err(|error| format!("the change was not made ({error}); try again"))
    }

    /// Of the other members that are heard and have joined.
    fn heard(&self) -> Vec<Status> {
        let peers = self.node.presence.peers();
        peers.values().filter_map(|peer| peer.heard().filter(|it| it.cluster.is_some()).cloned()).collect()
    }

    pub async fn fill_seats(&self) {
        loop {
            sleep(ROUND).await;
            {
                let mut applied = self.applied_lately.lock();
                applied.truncate(ROUNDS_BEHIND);
                applied.push_front(self.machine.engine().applied().index);
            }
            let _alone = self.changing.lock().await;
            if let Some(change) = self.node.post.tenure().and_then(|_| self.next_change()) {
                // The next round tries again.
                let _ = self.change(change).await;
            }
        }
    }

    fn next_change(&self) -> Option<Change> {
        let membership = self.membership();
        let voters = match &membership.get_joint_config()[..] {
            [voters] => voters,
            // A leader fell in the middle of a change.
            sets => return sets.last().cloned().map(Change::ReplaceAllVoters),
        };
        self.heard().into_iter().find_map(|status| {
            let id = status.id;
            let (_, node) = membership.nodes().find(|(known, _)| known.number == id.number)?;
            if membership.get_node(&id).is_none() {
                tracing::info!("node {} is joining", id.number);
                let earlier =
                    membership.non_write_voter_ids().filter(|known| known.number == id.number).collect();
                let add = Change::AddNodes([(id, node.clone())].into());
                return Some(Change::Batch(vec![Change::RemoveNodes(earlier), add]));
            }
            (!voters.contains(&id) && self.has_caught_up(&status)).then(|| {
                tracing::info!("node {} has caught up, and gets its vote", id.number);
                let others = voters.iter().copied().filter(|voter| voter.number != id.number);
                Change::ReplaceAllVoters(others.chain([id]).collect())
            })
        })
    }

    /// Keeps a place for a new node, or gives a member a new address.
    pub async fn add(&self, number: Number, address: String) -> Result<(), String> {
        let _alone = self.changing.lock().await;
        let (membership, node) = (self.membership(), BasicNode { addr: address });
        let seats = self.seats();
        if let Some((other, _)) =
            seats.iter().find(|(other, seat)| **other != number && seat.address == node.addr)
        {
            return Err(format!("{} is the address of node {other}", node.addr));
        }
        let known =
            membership.nodes().filter(|(id, _)| id.number == number).map(|(id, _)| (*id, node.clone()));
        match BTreeMap::from_iter(known) {
            known if !known.is_empty() => self.change(Change::SetNodes(known)).await,
            _ if seats.len() >= MOST_MEMBERS => Err(format!("a cluster has at most {MOST_MEMBERS} members")),
            _ => self.change(Change::AddNodes([(NodeId::placeholder(number), node)].into())).await,
        }
    }

    /// A leader must hand over before it can be removed.
    pub async fn remove(&self, number: Number) -> Result<(), String> {
        let _alone = self.changing.lock().await;
        let membership = self.membership();
        if !self.seats().contains_key(&number) {
            return Err(format!("node {number} is not a member"));
        }
        let voters = BTreeSet::from_iter(membership.voter_ids().filter(|id| id.number != number));
        let up = self.heard().iter().filter(|status| voters.contains(&status.id)).count() + 1;
        if up <= voters.len() / 2 {
            let left = voters.len();
            return Err(format!(
                "only {up} of the {left} voters left would be up; first remove one that is down"
            ));
        }
        let learners = membership.non_write_voter_ids().filter(|id| id.number == number).collect();
        self.change(Change::Batch(vec![Change::RemoveNodes(learners), Change::ReplaceAllVoters(voters)]))
            .await
    }

    /// Makes this voter the leader, or else the one that is furthest on. Gives the node that then leads.
    pub async fn hand_over(&self, to: Option<Number>) -> Result<Number, String> {
        let voters = BTreeSet::from_iter(self.raft.voter_ids());
        let is_fit = |it: &Status| voters.contains(&it.id) && !it.is_leaving && self.has_caught_up(it);
        let fit = self.heard().into_iter().filter(is_fit);
        let successor = fit.filter(|it| to.is_none_or(|to| to == it.id.number)).max_by_key(|it| it.applied);
        let successor = successor.ok_or_else(|| match to {
            Some(to) => {
                format!("node {to} is not a follower that is up to date; see `apogee cluster status`")
            }
            None => "no follower is up to date".into(),
        })?;
        let (mut duty, asking) = (self.node.post.duty.subscribe(), self.handover.lock().take());
        asking
            .and_then(|asking| asking.send(successor.id).ok())
            .ok_or("this node no longer leads; try again")?;
        match timeout(PATIENCE, duty.wait_for(|duty| matches!(duty, Duty::Relay(_))))
            .await
            .as_ref()
            .map(Result::as_deref)
        {
            Ok(Ok(Duty::Relay(leader))) if to.is_none_or(|to| to == leader.number) => Ok(leader.number),
            _ => Err(format!("node {} did not take over; see `apogee cluster status`", successor.id.number)),
        }
    }
}
