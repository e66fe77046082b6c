//! How a node that has no cluster comes by one.
//!
//! | Its directory | It |
//! |---|---|
//! | A single node's | founds one as the only voter, and keeps places for the others |
//! | Empty, and a peer has a cluster | joins that, as a new node even if its number is known there |
//! | Empty, like those of all its peers | founds one with them, if it has the lowest number |

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use apogee_store::StoreId;

use super::identity::Cluster;
use super::node::Node;
use super::presence::Status;
use super::types::{NodeId, encode_members, membership};
use crate::engine::Engine;

const POLL: Duration = Duration::from_millis(20);
/// Nodes that are started together take about this long to find each other.
const QUIET_POLLS: u32 = 100;

enum Plan {
    Join(Cluster),
    Found { voters: BTreeSet<NodeId> },
}

pub async fn find_cluster(node: &Arc<Node>) -> anyhow::Result<Cluster> {
    if let Some(cluster) = node.identity.lock().cluster {
        return Ok(cluster);
    }
    let mut polls = 0;
    let plan = loop {
        match plan(node)? {
            Ok(plan) => break plan,
            Err(awaited) if polls > QUIET_POLLS => node.complaints.log(format!("no cluster yet: {awaited}")),
            Err(_) => polls += 1,
        }
        tokio::time::sleep(POLL).await;
    };
    let (founder, id) = (node.clone(), fastrand::u64(..));
    let establish = move || match plan {
        Plan::Join(cluster) => Ok(cluster.store.adopt(&*founder.disk).map(|_| cluster)?),
        Plan::Found { voters } => {
            let voter = |number| voters.iter().copied().find(|voter| voter.number == number);
            let seats = founder.options.peers.iter();
            let seats =
                seats.map(|(&number, at)| (voter(number).unwrap_or(NodeId::placeholder(number)), at.clone()));
            let members = encode_members(&membership(vec![voters.clone()], BTreeMap::from_iter(seats)));
            Engine::found_cluster(founder.disk.clone(), &founder.setup, &members)?;
            tracing::info!("founded a cluster");
            anyhow::Ok(Cluster { id, store: StoreId::establish(&*founder.disk)? })
        }
    };
    let cluster = node.host.log.run(establish).await?;
    node.record(|identity| identity.cluster = Some(cluster)).await?;
    Ok(cluster)
}

/// Or else what it is waiting for.
fn plan(node: &Node) -> anyhow::Result<Result<Plan, String>> {
    let (own, peers) = (node.presence.own(), node.presence.peers());
    if peers.len() + 1 < own.members.len()
        || peers.values().any(|it| it.status.is_none() && it.problem.is_none())
    {
        return Ok(Err("the peers have not been tried".into()));
    }
    let heard: Vec<&Status> = peers.values().filter_map(|peer| peer.heard()).collect();
    if own.has_data {
        if let Some(rival) = heard.iter().find(|status| status.has_data || status.cluster.is_some()) {
            bail!(
                "{} holds a single node's messages, and node {} has data too, which cannot be merged; only the \
                 first node of a cluster may bring any, so give the others an empty --data-dir",
                node.disk.path("").display(),
                rival.id.number
            );
        }
        return Ok(Ok(Plan::Found { voters: [node.id].into() }));
    }
    if let Some(cluster) = heard.iter().find_map(|status| status.cluster) {
        return Ok(Ok(Plan::Join(cluster)));
    }
    // One that is not heard may be a member of a cluster that exists.
    Ok(if let Some((number, peer)) = peers.iter().find(|(_, peer)| peer.heard().is_none()) {
        Err(format!("a new cluster needs all its nodes, and node {number} at {} is not up", peer.address))
    } else if let Some(other) = heard.iter().find(|status| status.members != own.members) {
        Err(format!("node {} was given other --peers", other.id.number))
    } else if let Some(founder) = heard.iter().find(|status| status.has_data || status.id < node.id) {
        Err(format!("node {} is to found it", founder.id.number))
    } else {
        Ok(Plan::Found { voters: heard.iter().map(|status| status.id).chain([node.id]).collect() })
    })
}
