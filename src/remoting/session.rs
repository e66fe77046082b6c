//! A connection's state: its requests under way, and its answers not yet sent.

use std::collections::BTreeSet;
use std::sync::Arc;

use apogee_broker::Reason;
use apogee_store::Span;
use apogee_wire::FrameWriter;
use apogee_wire::code::{request, response};
use foldhash::HashMap;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::admission::Admission;
use super::budget::{FREE_BYTES, Permit};
use super::dispatch::{Handling, dispatch};
use super::outbox::Outbox;
use super::polls::{Poll, Polls, Step};
use super::reply::{Answer, Failure, ReplyTo};
use super::send::Sends;
use super::{Link, Request, transactions};
use crate::engine::{Mail, Mailbox, Relay, Ticket};

/// Requests of one connection that can wait for the disk at once.
const COLD_REQUESTS: usize = 16;
/// Likewise for another client. These are refused past the limit, not held up: two clients that
/// reply to each other would otherwise each wait for the other to be read.
const RELAYED_REQUESTS: usize = 1024;

/// What a lookup is charged before its answer is known.
const BULKY_BYTES: usize = 8 << 20;

/// Work that may wait for the disk, and so runs off the network threads.
pub type ColdWork<T> = Box<dyn FnOnce(&Link) -> T + Send>;

/// How cold work ends.
pub enum Warmed {
    Answer(ReplyTo, Answer),
    /// Ready to be sent, after the next commit if it is tentative.
    Frame {
        frame: Vec<u8>,
        is_tentative: bool,
    },
    /// It can now go on.
    Poll(Box<Poll>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// All whole requests are handled.
    Hungry,
    /// There may be more to do once there is room.
    Stalled,
    /// No further request will be handled.
    Broken,
}

pub struct Session {
    link: Link,
    mailbox: Arc<Mailbox>,
    pub outbox: Outbox,
    polls: Polls,
    /// Transactions to ask this client about.
    checks: BTreeSet<Span>,
    /// Requests that we sent on behalf of other connections, by their ids.
    relayed: HashMap<i32, oneshot::Sender<bool>>,
    last_relay: i32,
    /// Requests of this client that wait for another.
    relaying: JoinSet<(ReplyTo, Answer)>,
    cold: JoinSet<(Warmed, Option<Permit>)>,
    /// Memory for answers was short, so the client gets one at a time.
    is_rationed: bool,
    admission: Admission,
    /// The open batch was full; nothing more is taken in until it is committed.
    backlog: Option<Ticket>,
    broken: bool,
}

impl Session {
    pub fn new(link: Link, mailbox: Arc<Mailbox>) -> Self {
        let outbox =
            Outbox::new(link.front.budget.answers.clone(), link.store_host(), link.engine().settings.clone());
        let (polls, cold) = (Polls::default(), JoinSet::new());
        Self {
            link,
            mailbox,
            outbox,
            polls,
            checks: BTreeSet::new(),
            relayed: HashMap::default(),
            last_relay: 0,
            relaying: JoinSet::new(),
            cold,
            is_rationed: false,
            admission: Admission::default(),
            backlog: None,
            broken: false,
        }
    }

    pub fn has_room(&mut self) -> bool {
        self.outbox.has_room()
            && self.cold.len() < if self.is_rationed { 1 } else { COLD_REQUESTS }
            && self.backlog.is_none()
            && !self.admission.is_waiting()
    }

    pub fn complain(&self, text: &str) {
        self.link.complain(text);
    }

    /// Whether everything is answered and sent, apart from pulls that wait for messages.
    pub fn is_settled(&self) -> bool {
        self.outbox.is_empty() && self.cold.is_empty() && self.relaying.is_empty()
    }

    pub fn unsent(&self) -> &[u8] {
        self.outbox.unsent()
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.polls.next_deadline()
    }

    pub fn expire(&mut self, now: Instant) {
        self.polls.expire(&self.link, now);
    }

    /// Has pulls answered now, and from now on, since the client will go on with another session.
    pub fn stop_waiting(&mut self) {
        self.polls.stop_waiting(&self.link);
    }

    /// Waits for anything but the socket. Dropping the future loses nothing.
    pub async fn next_event(&mut self) {
        let has_room = self.has_room();
        let awaited = self.outbox.next_ticket().or(self.backlog.as_ref()).cloned();
        tokio::select! {
            biased;
            () = async { awaited.as_ref().expect("checked").committed().await }, if awaited.is_some() => {}
            () = self.admission.turn() => {}
            mail = self.mailbox.receive(), if has_room => self.deliver(mail),
            Some(done) = self.cold.join_next() => self.resume(done.expect("cold work is never cancelled")),
            Some(Ok((to, answer))) = self.relaying.join_next() => self.answer(to, answer),
        }
    }

    fn deliver(&mut self, Mail { woken, probed, rebalances, checks, relays }: Mail) {
        if probed {
            self.polls.expire_all(&self.link);
        }
        self.checks.extend(checks);
        for Relay { write, answered } in relays {
            self.relayed.retain(|_, earlier| !earlier.is_closed());
            self.last_relay = self.last_relay % i32::MAX + 1;
            self.relayed.insert(self.last_relay, answered);
            write(self.outbox.ready(), self.last_relay);
        }
        self.polls.wake(&woken);
        for group in rebalances {
            FrameWriter::one_way(self.outbox.ready(), request::REBALANCE)
                .text("consumerGroup", &group)
                .finish();
        }
    }

    fn resume(&mut self, (warmed, permit): (Warmed, Option<Permit>)) {
        match warmed {
            Warmed::Answer(to, answer) => self.answer_under(permit, to, answer),
            Warmed::Frame { frame, is_tentative } => {
                let ticket = is_tentative.then(|| self.link.engine().lock().ticket()).flatten();
                self.outbox.cover(ticket.as_ref(), permit);
                self.outbox.after(ticket.as_ref()).extend_from_slice(&frame);
            }
            Warmed::Poll(poll) => self.polls.retry(*poll),
        }
    }

    /// Does all that can be done without waiting, and removes the handled requests from `input`.
    pub fn advance(&mut self, input: &mut Vec<u8>) -> Progress {
        self.outbox.release();
        self.backlog.take_if(|ticket| ticket.is_committed());
        // Checks leave half the room to this client's own requests, among them its answers.
        while self.has_room()
            && self.cold.len() < COLD_REQUESTS / 2
            && let Some(Span { position, length }) = self.checks.pop_first()
        {
            self.spawn(
                length as usize,
                Box::new(move |link| match transactions::check(link, position) {
                    Ok(frame) => Warmed::Frame { frame, is_tentative: false },
                    Err(error) => Warmed::Answer(ReplyTo(None), Err(error.into())),
                }),
            );
        }

        let mut rest = &input[..];
        let mut sends = Sends::default();
        let progress = loop {
            if self.broken {
                break Progress::Broken;
            }
            if !self.has_room() {
                break Progress::Stalled;
            }
            if let Some(poll) = self.polls.next_runnable() {
                self.run_poll(poll);
                continue;
            }
            let before = rest;
            let request = match Request::split(&mut rest) {
                Ok(Some(request)) => request,
                Ok(None) => break Progress::Hungry,
                Err(problem) => {
                    self.reject(&problem);
                    continue;
                }
            };
            if Sends::accepts(&request) {
                if !self.admission.admits(self.link.engine(), before.len(), self.outbox.awaits_commit()) {
                    rest = before;
                    break Progress::Stalled;
                }
                if let Err(failure) = sends.add(&self.link, &request) {
                    self.answer(ReplyTo::of(&request), Err(failure));
                }
            } else if sends.is_empty() {
                self.handle(&request);
            } else {
                // Requests take effect in their order, so the sends go first, and may use up the room.
                rest = before;
                self.stage(&mut sends);
            }
        };
        self.stage(&mut sends);
        self.admission.end_turn();
        let handled = input.len() - rest.len();
        input.drain(..handled);
        if progress == Progress::Hungry && !self.has_room() { Progress::Stalled } else { progress }
    }

    fn stage(&mut self, sends: &mut Sends) {
        if !sends.is_empty() {
            self.backlog = sends.stage(&self.link, &mut self.outbox, self.admission.take_permit());
        }
    }

    fn handle(&mut self, request: &Request) {
        if request.header.is_response() {
            // Go also answers some one-way requests, which nobody waits for.
            let waiting = self.relayed.remove(&request.header.opaque);
            let _ = waiting.map(|waiting| waiting.send(request.header.code == response::OK));
            return;
        }
        let to = ReplyTo::of(request);
        match dispatch(&self.link, request) {
            Err(failure) => self.answer(to, Err(failure)),
            Ok(Handling::Done(reply)) => self.answer(to, Ok(reply)),
            Ok(Handling::Poll(poll)) => self.run_poll(*poll),
            Ok(Handling::Cold(work)) => self.spawn(0, Box::new(move |link| Warmed::Answer(to, work(link)))),
            Ok(Handling::Bulky(work)) => {
                self.spawn(BULKY_BYTES, Box::new(move |link| Warmed::Answer(to, work(link))))
            }
            Ok(Handling::Relayed(answer)) if self.relaying.len() < RELAYED_REQUESTS => {
                self.relaying.spawn(async move { (to, answer.await) });
            }
            Ok(Handling::Relayed(_)) => {
                let text = format!(
                    "{RELAYED_REQUESTS} replies from this client are waiting for their requesters, which is the limit"
                );
                self.answer(to, Err(Reason::Full.because(text).into()));
            }
        }
    }

    fn run_poll(&mut self, poll: Poll) {
        match self.polls.run(&self.link, poll, &mut self.outbox) {
            Step::Done => {}
            Step::Failed(to, failure) => self.answer(to, Err(failure)),
            Step::Cold(bytes, work) => self.spawn(bytes, work),
        }
    }

    /// The work waits its turn for the memory of its answer, which comes to about `bytes`.
    fn spawn(&mut self, bytes: usize, work: ColdWork<Warmed>) {
        let link = self.link.clone();
        let stock = (bytes > FREE_BYTES).then(|| link.front.budget.answers.stock(bytes));
        self.is_rationed = stock.is_some_and(|stock| !stock.has_spare(bytes));
        match stock.map(|stock| stock.try_take(bytes).ok_or_else(|| stock.take(bytes))).transpose() {
            Ok(permit) => self.cold.spawn_blocking(move || (work(&link), permit)),
            Err(turn) => self.cold.spawn(async move {
                let permit = turn.await;
                let warmed = tokio::task::spawn_blocking(move || work(&link)).await;
                (warmed.expect("cold work is never cancelled"), Some(permit))
            }),
        };
    }

    fn answer(&mut self, to: ReplyTo, answer: Answer) {
        self.answer_under(None, to, answer);
    }

    /// Any answer may reflect staged decisions, so it waits for all of them to be committed.
    fn answer_under(&mut self, permit: Option<Permit>, to: ReplyTo, answer: Answer) {
        if let Err(Failure::HangUp(text)) = &answer {
            self.link.complain(format_args!(
                "closing the connection, so that the client keeps its message: {text}"
            ));
            self.broken = true;
            return;
        }
        let mut broker = self.link.engine().lock();
        let ticket = broker.ticket();
        if broker.is_backlogged() {
            self.backlog.clone_from(&ticket);
        }
        drop(broker);
        self.outbox.cover(ticket.as_ref(), permit.filter(|_| to.0.is_some()));
        to.write(&self.link, answer, self.outbox.after(ticket.as_ref()));
    }

    /// Ends the connection over bytes that are no request. There is no id to answer under.
    fn reject(&mut self, problem: &str) {
        self.link.complain(format_args!("closing the connection: {problem}"));
        FrameWriter::response(self.outbox.ready(), response::SYSTEM_ERROR, 0, Some(problem)).finish();
        self.broken = true;
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.polls.expire_all(&self.link);
        self.link.engine().disconnect(self.link.id);
    }
}
