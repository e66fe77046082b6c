//! What `apogee cluster` asks, and how a node answers.

use std::io;

use serde::{Deserialize, Serialize};

use super::Replica;
use super::channel;
use super::handshake::{self, Introduction, Purpose, Secret};
use super::host::Stream;
use super::presence::{Seat, Status};
use super::types::Number;
use crate::duty::Duty;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Command {
    Status,
    Add(Number, String),
    Remove(Number),
    /// To this node, or to the fittest.
    Transfer(Option<Number>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// The members as this node knows them, once the command is carried out.
    Done(Vec<Report>),
    /// Ask the leader, at this address.
    Elsewhere(String),
    Refused(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub number: Number,
    pub seat: Seat,
    /// Or why it is not heard.
    pub status: Result<Status, String>,
}

pub async fn ask(stream: &mut impl Stream, secret: &Secret, command: &Command) -> io::Result<Reply> {
    handshake::introduce(stream, secret, Introduction { caller: None, purpose: Purpose::Admin }).await?;
    channel::call(stream, command, &[]).await
}

impl Replica {
    pub async fn obey(&self, command: Command) -> Reply {
        let duty = self.node.post.duty.borrow().clone();
        let outcome = match (self.member.get(), duty, command) {
            (_, Duty::Relay(leader), _) => return Reply::Elsewhere(leader.address),
            (_, _, Command::Status) => Ok(()),
            (None, ..) | (_, Duty::Wait(_), _) => Err(self.vacancy()),
            (Some(member), _, Command::Add(number, address)) => member.add(number, address).await,
            (Some(member), _, Command::Remove(number)) if number == self.node.id.number => {
                match member.hand_over(None).await {
                    Ok(_) => return Box::pin(self.obey(Command::Remove(number))).await,
                    Err(refusal) => {
                        Err(format!("the leader must hand over before it is removed, but {refusal}"))
                    }
                }
            }
            (Some(member), _, Command::Remove(number)) => member.remove(number).await,
            (_, _, Command::Transfer(to)) if to == Some(self.node.id.number) => Ok(()),
            (Some(member), _, Command::Transfer(to)) => member.hand_over(to).await.map(drop),
        };
        outcome.map_or_else(Reply::Refused, |()| Reply::Done(self.reports()))
    }

    fn reports(&self) -> Vec<Report> {
        self.member.get().into_iter().for_each(|member| member.publish());
        let (own, peers) = (self.node.presence.own(), self.node.presence.peers());
        let report = |(&number, seat): (&Number, &Seat)| {
            let peer = peers.get(&number);
            let status =
                if number == own.id.number { Some(&own) } else { peer.and_then(|peer| peer.heard()) };
            let problem = || peer.and_then(|peer| peer.problem.clone()).unwrap_or("not heard yet".into());
            Report { number, seat: seat.clone(), status: status.cloned().ok_or_else(problem) }
        };
        own.members.iter().map(report).collect()
    }
}
