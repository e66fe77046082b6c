//! Raft's requests, as they are sent and as they are answered.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use apogee_store::Entry;
use openraft::alias::SnapshotOf;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::catch_up;
use super::channel::{self, garbled, within};
use super::handshake::Purpose;
use super::host::Stream;
use super::machine::Copy;
use super::member::Member;
use super::node::Node;
use super::types::{Ballot, EntryId, Form, Item, NodeId, Types, Vote};

/// For an answer from a node that is heard. It may be waiting for a slow disk.
const PATIENCE: Duration = Duration::from_secs(10);
/// How often a caller checks that the other node is still heard.
const VIGIL: Duration = Duration::from_millis(500);
/// Far more than the time between two heartbeats. A connection that is closed is simply made again.
const IDLE: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
enum Request {
    /// The entries are the payload.
    Append {
        vote: Ballot,
        previous: Option<EntryId>,
        committed: Option<EntryId>,
    },
    Vote {
        is_trial: bool,
        vote: Ballot,
        last: Option<EntryId>,
        handed_over_by: Option<Ballot>,
    },
    Transfer {
        from: Ballot,
        to: NodeId,
        last: Option<EntryId>,
    },
    /// The rest of the conversation is [`catch_up`]'s.
    Copy,
}

#[derive(Serialize, Deserialize)]
enum Appended {
    Matched(Option<EntryId>),
    Conflict(EntryId, Option<Vec<EntryId>>),
    HigherVote(Ballot),
}

type Voted = (Ballot, bool, Option<EntryId>);

pub struct Network(pub Arc<Node>);

impl RaftNetworkFactory<Types> for Network {
    type Network = Link;

    async fn new_client(&mut self, target: NodeId, member: &BasicNode) -> Link {
        Link { node: self.0.clone(), target, address: member.addr.clone(), stream: None }
    }
}

pub struct Link {
    node: Arc<Node>,
    target: NodeId,
    address: String,
    /// It is taken out for each request, so one that is dropped midway takes the connection with it.
    stream: Option<Box<dyn Stream>>,
}

impl Link {
    async fn stream(&mut self) -> io::Result<Box<dyn Stream>> {
        match self.stream.take() {
            Some(stream) => Ok(stream),
            None => self.node.connect(self.target.number, &self.address, Purpose::Raft(self.target)).await,
        }
    }

    /// A silent machine is given up long before a slow one.
    async fn while_heard<T>(&self, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            match tokio::time::timeout(VIGIL, &mut work).await {
                Ok(outcome) => return outcome,
                Err(_) if self.node.presence.hears(self.target.number) => {}
                Err(_) => return Err(io::ErrorKind::TimedOut.into()),
            }
        }
    }

    async fn call<T: DeserializeOwned>(
        &mut self,
        request: Request,
        payload: &[&[u8]],
    ) -> Result<T, Unreachable<Types>> {
        let call = async {
            let mut stream = self.stream().await?;
            let answer =
                self.while_heard(within(PATIENCE, channel::call(&mut stream, &request, payload))).await?;
            self.stream = Some(stream);
            io::Result::Ok(answer)
        };
        call.await.map_err(|error| Unreachable::new(&error))
    }

    async fn canvass(
        &mut self,
        request: VoteRequest<Types>,
        is_trial: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let VoteRequest { vote, last_log_id, leadership_transfer_from } = request;
        let (last, handed_over_by) = (last_log_id.map(Into::into), leadership_transfer_from.map(Into::into));
        let request = Request::Vote { is_trial, vote: vote.into(), last, handed_over_by };
        let (vote, is_granted, last) = self.call::<Voted>(request, &[]).await?;
        Ok(VoteResponse::new(Vote::from(vote), last.map(Into::into), is_granted))
    }
}

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = Copy;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let AppendEntriesRequest { vote, prev_log_id, entries, leader_commit } = request;
        let payload = Vec::from_iter(entries.iter().map(|item| match &item.form {
            Form::Sealed(entry) => entry.bytes(),
            _ => unreachable!("what is sent has been read from the log"),
        }));
        let (previous, committed) = (prev_log_id.map(Into::into), leader_commit.map(Into::into));
        Ok(match self.call(Request::Append { vote: vote.into(), previous, committed }, &payload).await? {
            Appended::Matched(id) => Ok(id.map(Into::into)),
            Appended::Conflict(id, samples) => {
                let hint = samples.map(|ids| ConflictHint::new(ids.into_iter().map(Into::into).collect()));
                Err(AppendError::Conflict { log_id: id.into(), hint })
            }
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(vote.into())),
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.canvass(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.canvass(request, true).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let (from, to, last) =
            ((*request.from_leader()).into(), *request.to_node_id(), request.last_log_id());
        let outcome: Result<(), String> =
            self.call(Request::Transfer { from, to, last: last.map(|&id| id.into()) }, &[]).await?;
        outcome.map(Ok).map_err(|refusal| Unreachable::new(&io::Error::other(refusal)).into())
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        _: SnapshotOf<Types, Copy>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let send = async {
            let mut stream = self.stream().await?;
            channel::send(&mut stream, &Request::Copy, &[]).await?;
            self.while_heard(catch_up::send(&self.node, &mut stream, self.target.number, vote)).await
        };
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            sent = send => sent.map(SnapshotResponse::new).map_err(|error| Unreachable::new(&error).into()),
        }
    }
}

/// Answers the requests on one connection.
pub async fn serve(member: &Member, stream: &mut impl Stream) -> io::Result<()> {
    let raft = &member.raft;
    loop {
        let (request, mut payload) = within(IDLE, channel::receive(stream)).await?;
        match request {
            Request::Append { vote, previous, committed } => {
                let mut entries = Vec::new();
                while !payload.is_empty() {
                    entries.push(Item::from(Entry::split(&mut payload, member.store).ok_or_else(garbled)?));
                }
                let (prev_log_id, leader_commit) = (previous.map(Into::into), committed.map(Into::into));
                let request = AppendEntriesRequest { vote: vote.into(), prev_log_id, entries, leader_commit };
                let answer = match raft.append_entries(request).await.map_err(io::Error::other)? {
                    Ok(id) => Appended::Matched(id.map(Into::into)),
                    Err(AppendError::Conflict { log_id, hint }) => {
                        let samples = hint.map(|hint| hint.log_ids.into_iter().map(Into::into).collect());
                        Appended::Conflict(log_id.into(), samples)
                    }
                    Err(AppendError::HigherVote(vote)) => Appended::HigherVote(vote.into()),
                };
                channel::send(stream, &answer, &[]).await?;
            }
            Request::Vote { is_trial, vote, last, handed_over_by } => {
                let (last_log_id, leadership_transfer_from) =
                    (last.map(Into::into), handed_over_by.map(Into::into));
                let request = VoteRequest { vote: vote.into(), last_log_id, leadership_transfer_from };
                let voted = if is_trial { raft.pre_vote(request).await } else { raft.vote(request).await };
                let VoteResponse { vote, vote_granted, last_log_id } = voted.map_err(io::Error::other)?;
                let answer: Voted = (vote.into(), vote_granted, last_log_id.map(Into::into));
                channel::send(stream, &answer, &[]).await?;
            }
            Request::Transfer { from, to, last } => {
                let request = TransferLeaderRequest::new(from.into(), to, last.map(Into::into));
                let outcome = raft.handle_transfer_leader(request).await.map_err(io::Error::other)?;
                channel::send(stream, &outcome.map_err(|refusal| refusal.to_string()), &[]).await?;
            }
            Request::Copy => return catch_up::receive(member, stream).await,
        }
    }
}
