//! Leading: from an election to a handover, or to the loss of the quorum.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use apogee_store::{Batch, Position};
use openraft::Instant as _;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ClientWriteError, ForwardReason};
use openraft::impls::ProgressResponder;
use openraft::vote::leader_id_std::CommittedLeaderId;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

use super::member::Member;
use super::types::{Draft, NodeId, Proposal};
use crate::duty::Tenure;
use crate::engine::Engine;

/// No follower votes for another node within this time of hearing the leader.
pub const LEASE: Duration = Duration::from_millis(300);
/// A leader that has had no quorum for this long lets its clients go.
const PATIENCE: Duration = Duration::from_millis(1200);
const POLL: Duration = Duration::from_millis(50);
/// For the sessions at a handover. A client that does not read its answers by then is disconnected.
const DRAIN: Duration = Duration::from_secs(1);

/// Serves whenever this node is elected, for ever.
pub async fn hold_office(member: &Member) -> io::Result<()> {
    let presence = &member.node.presence;
    loop {
        let term = await_election(member).await;
        let Some(engine) = member.machine.lead(term).await else { continue };
        let (tenure, (asking, asked)) = (Tenure::new(engine.clone(), term), oneshot::channel());
        *member.handover.lock() = Some(asking);
        presence.set_tenure(Some(tenure.clone()));
        tracing::info!("leading, in term {term}");

        let successor = tokio::select! {
            biased;
            () = engine.ended.cancelled() => None,
            () = keep_lease(member, &engine, term) => None,
            outcome = propose(member, &engine, term) => outcome.map(|()| None)?,
            successor = drain(member, &tenure, asked) => successor,
        };
        presence.set_tenure(None);
        engine.ended.cancel();
        match successor {
            Some(successor) => {
                tracing::info!("handing over to node {}", successor.number);
                member.raft.trigger().transfer_leader(successor).await.map_err(io::Error::other)?;
            }
            None => {
                tracing::warn!("no longer leading: another node has been elected, or no majority answers")
            }
        }
        member.machine.resign().await?;
    }
}

/// The term in which this node leads, and when a quorum last agreed.
fn mandate(member: &Member) -> Option<(u64, Instant)> {
    let leader = member.raft.as_leader().ok()?;
    let is_alone = member.raft.voter_ids().eq([member.node.id]);
    let agreed_at =
        if is_alone { Instant::now() } else { Instant::now() - leader.last_quorum_acked()?.elapsed() };
    Some((leader.term(), agreed_at))
}

/// Returns once all that is in the log has been applied, whoever proposed it.
async fn await_election(member: &Member) -> u64 {
    let mut roles = member.raft.server_metrics();
    loop {
        if member.raft.is_leader()
            && let Ok(written) = member.raft.write_blank().await
        {
            return written.log_id.leader_id.term;
        }
        // A new leader takes no writes until a quorum has answered it.
        let _ = timeout(if member.raft.is_leader() { POLL / 10 } else { POLL * 10 }, roles.changed()).await;
    }
}

async fn keep_lease(member: &Member, engine: &Engine, term: u64) {
    while let Some((_, agreed_at)) =
        mandate(member).filter(|&(its, at)| its == term && at.elapsed() < PATIENCE)
    {
        engine.extend_lease(agreed_at + LEASE);
        sleep(POLL).await;
    }
}

/// Commits batch after batch, until one is refused.
async fn propose(member: &Member, engine: &Arc<Engine>, term: u64) -> io::Result<()> {
    let (mut batch, mut measured_at) = (Batch::default(), Position(0));
    loop {
        let closed = engine.next_batch(&mut batch).await;
        if closed.in_new_segment {
            member.machine.journal.roll().await?;
        }
        let proposal = Proposal(Arc::new(Mutex::new(Draft { batch, sealed: None })));
        member.machine.expect(engine, closed, proposal.clone());
        loop {
            let (responder, outcome) = ProgressResponder::complete_only();
            // Its decisions rest on this tenure's state, so it must never get into a later term.
            let write = member.raft.write(proposal.clone()).with_leader(CommittedLeaderId::new(term));
            write.responder(responder).await.map_err(io::Error::other)?;
            match outcome.await {
                Ok(Ok(_)) => break,
                Ok(Err(ClientWriteError::ForwardToLeader(it)))
                    if it.reason == ForwardReason::LeaseExpired =>
                {
                    sleep(POLL).await
                }
                _ => return Ok(()),
            }
        }
        batch = std::mem::take(&mut proposal.0.lock().batch);
        if engine.should_measure(&mut measured_at) {
            let measurer = engine.clone();
            member.node.check(member.node.host.pool.run(move || measurer.measure_space()).await)?;
        }
    }
}

/// Waits to be asked to hand over, and then until all that clients have been promised is committed.
async fn drain(member: &Member, tenure: &Tenure, asked: oneshot::Receiver<NodeId>) -> Option<NodeId> {
    let successor = asked.await.ok()?;
    member.node.presence.set_tenure(None);
    tenure.engine.lock().begin_stopping(tenure.engine.now());
    tenure.draining.cancel();
    tenure.sessions.close();
    let _ = timeout(DRAIN, tenure.sessions.wait()).await;
    tenure.engine.lock().stage_offsets();
    let ticket = tenure.engine.lock().ticket();
    if let Some(ticket) = ticket {
        ticket.committed().await;
    }
    Some(successor)
}
