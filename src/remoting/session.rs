//! A connection's state, and the way from each request to its handler.

use std::sync::Arc;

use apogee_wire::code::{request, response};
use apogee_wire::{Frame, FrameWriter, Header};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::outbox::Outbox;
use super::pull::{OpenPull, Pulls, Step};
use super::reply::{Answer, Failure, ReplyTo};
use super::send::Sends;
use super::{Link, Port, Request, admin, consumers, lookup, name_server};
use crate::engine::{Mail, Mailbox, Ticket};

/// Requests of one connection that can wait for the disk at once.
const COLD_REQUESTS: usize = 16;

/// Work that may wait for the disk, and so runs off the network threads.
pub type ColdWork<T> = Box<dyn FnOnce(&Link) -> T + Send>;

/// How cold work ends.
pub enum Warmed {
    Answer(ReplyTo, Answer),
    /// Ready to be sent.
    Frame(Vec<u8>),
    /// The pull can now go on.
    Pull(Box<OpenPull>),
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
    port: Port,
    mailbox: Arc<Mailbox>,
    outbox: Outbox,
    pulls: Pulls,
    lookups: name_server::Lookups,
    cold: JoinSet<Warmed>,
    /// The open batch was full; nothing more is taken in until it is committed.
    backlog: Option<Ticket>,
    broken: bool,
}

impl Session {
    pub fn new(link: Link, port: Port, mailbox: Arc<Mailbox>) -> Self {
        let outbox = Outbox::new(link.store_host(), link.engine().settings.clone());
        let (pulls, cold) = (Pulls::default(), JoinSet::new());
        Self {
            link,
            port,
            mailbox,
            outbox,
            pulls,
            lookups: Default::default(),
            cold,
            backlog: None,
            broken: false,
        }
    }

    pub fn has_room(&self) -> bool {
        self.outbox.has_room() && self.cold.len() < COLD_REQUESTS && self.backlog.is_none()
    }

    /// Whether everything is answered and sent, apart from pulls that wait for messages.
    pub fn is_settled(&self) -> bool {
        self.outbox.is_empty() && self.cold.is_empty()
    }

    pub fn unsent(&self) -> &[u8] {
        self.outbox.unsent()
    }

    pub fn sent(&mut self, count: usize) {
        self.outbox.sent(count);
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.pulls.next_deadline()
    }

    pub fn expire(&mut self, now: Instant) {
        self.pulls.expire(&self.link, now);
    }

    /// Waits for anything but the socket. Dropping the future loses nothing.
    pub async fn next_event(&mut self) {
        let has_room = self.has_room();
        let awaited = self.outbox.next_ticket().or(self.backlog.as_ref()).cloned();
        tokio::select! {
            biased;
            () = async { awaited.as_ref().expect("checked").committed().await }, if awaited.is_some() => {}
            mail = self.mailbox.receive(), if has_room => self.deliver(mail),
            Some(warmed) = self.cold.join_next() => self.resume(warmed.expect("cold work is never cancelled")),
            else => std::future::pending().await,
        }
    }

    fn deliver(&mut self, Mail { woken, rebalances }: Mail) {
        self.pulls.wake(&woken);
        for group in rebalances {
            FrameWriter::one_way(self.outbox.ready(), request::REBALANCE)
                .text("consumerGroup", &group)
                .finish();
        }
    }

    fn resume(&mut self, warmed: Warmed) {
        match warmed {
            Warmed::Answer(to, answer) => self.answer(to, answer),
            Warmed::Frame(frame) => self.outbox.ready().extend_from_slice(&frame),
            Warmed::Pull(pull) => self.pulls.retry(*pull),
        }
    }

    /// Does all that can be done without waiting, and removes the handled requests from `input`.
    pub fn advance(&mut self, input: &mut Vec<u8>) -> Progress {
        self.outbox.release();
        self.backlog.take_if(|ticket| ticket.is_committed());
        while self.has_room()
            && let Some(pull) = self.pulls.next_runnable()
        {
            self.run_pull(pull);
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
            let before = rest;
            let request = match next_request(&mut rest) {
                Ok(Some(request)) => request,
                Ok(None) => break Progress::Hungry,
                Err(problem) => {
                    self.reject(&problem);
                    continue;
                }
            };
            if self.port == Port::Broker && Sends::accepts(&request) {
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
        let handled = input.len() - rest.len();
        input.drain(..handled);
        if progress == Progress::Hungry && !self.has_room() { Progress::Stalled } else { progress }
    }

    fn stage(&mut self, sends: &mut Sends) {
        if !sends.is_empty() {
            self.backlog = sends.stage(&self.link, &mut self.outbox);
        }
    }

    fn handle(&mut self, request: &Request) {
        // The only requests that we send are one-way, yet Go answers some of them.
        if request.header.is_response() {
            return;
        }
        let (link, to) = (&self.link, ReplyTo::of(request));
        let answer = match request.header.code {
            request::ROUTE => name_server::route(link, request, &mut self.lookups),
            request::CLUSTER => name_server::cluster(link),
            request::LIST_TOPICS => name_server::topics(link),
            request::GET_KV => name_server::key_value(),
            code if self.port == Port::NameServer => Err(Failure::unsupported(code, "name server")),

            request::PULL | request::LITE_PULL => match OpenPull::parse(link, request) {
                Ok(pull) => return self.run_pull(pull),
                Err(failure) => Err(failure),
            },
            request::HEARTBEAT => consumers::heartbeat(link, request),
            request::UNREGISTER => consumers::unregister(link, request),
            request::GROUP_MEMBERS => consumers::members(link, request),
            request::CHECK_SUBSCRIPTION => consumers::check_subscription(request),
            request::QUERY_GROUP_OFFSET => consumers::group_offset(link, request),
            request::COMMIT_GROUP_OFFSET => consumers::commit_offset(link, request),
            request::SEND_BACK => return self.answer_cold(to, consumers::send_back(request)),

            request::MIN_OFFSET => lookup::queue_offset(link, request, |offsets| offsets.start),
            request::MAX_OFFSET => lookup::queue_offset(link, request, |offsets| offsets.end),
            request::OFFSET_AT_TIME => return self.answer_cold(to, lookup::offset_at_time(request)),
            request::VIEW_MESSAGE => return self.answer_cold(to, lookup::message(request)),

            request::PUT_TOPIC => admin::put_topic(link, request),
            request::PUT_GROUP => admin::put_group(link, request),
            request::GROUPS_OF_TOPIC => admin::groups_of_topic(link, request),
            request::RUNTIME_INFO => admin::runtime_info(link),
            code => Err(Failure::unsupported(code, "broker")),
        };
        self.answer(to, answer);
    }

    fn run_pull(&mut self, pull: OpenPull) {
        match self.pulls.run(&self.link, pull, self.outbox.ready()) {
            Step::Done => {}
            Step::Failed(to, failure) => self.answer(to, Err(failure)),
            Step::Cold(work) => self.spawn(work),
        }
    }

    fn answer_cold(&mut self, to: ReplyTo, work: Result<ColdWork<Answer>, Failure>) {
        match work {
            Ok(work) => self.spawn(Box::new(move |link| Warmed::Answer(to, work(link)))),
            Err(failure) => self.answer(to, Err(failure)),
        }
    }

    fn spawn(&mut self, work: ColdWork<Warmed>) {
        let link = self.link.clone();
        self.cold.spawn_blocking(move || work(&link));
    }

    /// Any answer may reflect staged decisions, so it waits for all of them to be committed.
    fn answer(&mut self, to: ReplyTo, answer: Answer) {
        if let Err(Failure::HangUp(text)) = &answer {
            self.link.complain(format_args!(
                "closing the connection, so that the client keeps its message: {text}"
            ));
            self.broken = true;
            return;
        }
        let broker = self.link.engine().lock();
        let ticket = broker.ticket();
        if broker.is_backlogged() {
            self.backlog.clone_from(&ticket);
        }
        drop(broker);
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
        self.pulls.abandon(&self.link);
        self.link.engine().disconnect(self.link.id);
    }
}

fn next_request<'a>(input: &mut &'a [u8]) -> Result<Option<Request<'a>>, String> {
    let Some(frame) = Frame::split(input).map_err(|error| error.to_string())? else { return Ok(None) };
    let header = Header::parse(&frame).map_err(|error| super::reply::abridged(error.to_string()))?;
    Ok(Some(Request { header, body: frame.body }))
}
