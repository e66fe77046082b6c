//! Pulls and POPs from arrival to answer, through any waiting for messages or for the disk.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use apogee_broker::{
    Asker, Broker, Detour, Filter, Found, Pop, Popped, Pull, Pulled, Reading, Reason, Watch, WatchKey,
};
use apogee_store::{StoreError, Wait};
use foldhash::HashMap;
use tokio::time::Instant;

use super::budget::Permit;
use super::outbox::Outbox;
use super::reply::{Failure, ReplyTo};
use super::session::{ColdWork, Warmed};
use super::{Link, Request, pop, pull};
use crate::engine::{self, Accepted, ColdError, Records};

/// Clients ask for 15 to 30 s.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// A client has one for each queue that it reads.
const POLLS_PER_CONNECTION: usize = 100_000;

/// With this many waiting, a connection gets no more than its part of what is spare.
const MODEST_POLLS: usize = 1024;
/// The memory of a waiting poll, and what each byte of its own filter adds once that is parsed.
const POLL_BYTES: usize = 512;
const BYTES_PER_FILTER_BYTE: usize = 64;

pub enum Query {
    Pull(Pull),
    Pop(Pop),
}

enum Outcome {
    Pulled(Pulled),
    Popped(Popped, u64),
}

/// One that has not been answered.
pub struct Poll {
    opaque: i32,
    query: Query,
    /// It may wait for a message until then.
    deadline: Option<Instant>,
    has_waited: bool,
    /// As the client asked. The query has less while memory is short.
    max_bytes: usize,
    accepted: Accepted,
}

/// The fields that both kinds have.
pub fn reading(link: &Link, request: &Request, filter: Option<Filter>) -> Result<Reading, Failure> {
    let fields = &request.header.fields;
    let max_bytes = fields.optional::<i64>("maxMsgBytes")?.filter(|&bytes| bytes > 0);
    Ok(Reading {
        connection: link.id,
        asker: if request.rebalances_without_lookup() { Asker::Impatient } else { request.asker() },
        group: fields.text("consumerGroup")?.into(),
        topic: fields.text("topic")?.into(),
        max_messages: fields.required("maxMsgNums")?,
        max_bytes: max_bytes.map_or(usize::MAX, |bytes| bytes as usize),
        filter,
        verdicts: None,
    })
}

impl Poll {
    pub fn new(request: &Request, query: Query, wait_ms: Option<i64>) -> Self {
        let (Query::Pull(Pull { reading, .. }) | Query::Pop(Pop { reading, .. })) = &query;
        let wait = wait_ms.filter(|&ms| ms > 0).map(|ms| Duration::from_millis(ms as u64).min(LONGEST_WAIT));
        Self {
            opaque: request.header.opaque,
            max_bytes: reading.max_bytes,
            query,
            deadline: wait.map(|wait| Instant::now() + wait),
            has_waited: false,
            accepted: Accepted::default(),
        }
    }

    fn reply_to(&self) -> ReplyTo {
        ReplyTo(Some(self.opaque))
    }

    fn reading(&mut self) -> &mut Reading {
        let (Query::Pull(Pull { reading, .. }) | Query::Pop(Pop { reading, .. })) = &mut self.query;
        reading
    }

    fn ask(&mut self, broker: &mut Broker) -> Result<Outcome, Detour> {
        let now = engine::now();
        match &mut self.query {
            Query::Pop(pop) => Ok(Outcome::Popped(broker.pop(pop, now)?, pop.invisible_ms)),
            Query::Pull(pull) => match broker.pull(pull, now)? {
                // Answering each unwanted message would make a rare tag cost a round trip for every commit.
                Pulled { found: Found::NoMatch, next, stored, .. }
                    if self.has_waited && self.deadline.is_some() && next == stored.end =>
                {
                    pull.offset = Some(next);
                    broker.pull(pull, now).map(Outcome::Pulled)
                }
                pulled => Ok(Outcome::Pulled(pulled)),
            },
        }
    }

    /// Does `work` off the network threads, and then goes on.
    fn after(
        mut self,
        work: impl FnOnce(&Link, &mut Self) -> Result<(), ColdError> + Send + 'static,
    ) -> Step {
        Step::Cold(
            0,
            Box::new(move |link| match work(link, &mut self) {
                Ok(()) => Warmed::Poll(Box::new(self)),
                Err(error) => Warmed::Answer(self.reply_to(), Err(error.into())),
            }),
        )
    }
}

impl Outcome {
    fn awaited(&self) -> Option<WatchKey> {
        match self {
            Self::Pulled(Pulled { found: Found::Nothing(key), .. }) => Some(*key),
            Self::Pulled(_) => None,
            Self::Popped(popped, _) => popped.wait,
        }
    }

    /// Of its messages.
    fn bytes(&self) -> usize {
        match self {
            Self::Pulled(Pulled { found: Found::Messages(spans), .. })
            | Self::Popped(Popped { spans, .. }, _) => spans.iter().map(|span| span.length as usize).sum(),
            Self::Pulled(_) => 0,
        }
    }

    fn is_tentative(&self) -> bool {
        !matches!(self, Self::Pulled(Pulled { is_tentative: false, .. }))
    }

    /// Appends the answer. Gives `false`, and appends nothing, if that would mean waiting against `wait`.
    fn write(&self, link: &Link, poll: &Poll, wait: Wait, out: &mut Vec<u8>) -> Result<bool, StoreError> {
        let (start, opaque) = (out.len(), poll.opaque);
        let records = Records { accepted: &poll.accepted, reader: &link.engine().reader, wait };
        let complete = match self {
            Self::Pulled(pulled) => pull::write(out, opaque, pulled, records),
            Self::Popped(popped, invisible_ms) => pop::write(out, opaque, popped, *invisible_ms, records),
        };
        if !matches!(complete, Ok(true)) {
            out.truncate(start);
        }
        complete
    }
}

/// What is left to do after running a poll.
pub enum Step {
    /// It is answered, or waiting.
    Done,
    Failed(ReplyTo, Failure),
    /// With the bytes of answer that it will give.
    Cold(usize, ColdWork<Warmed>),
}

#[derive(Default)]
pub struct Polls {
    waiting: HashMap<u64, (WatchKey, Poll, Permit)>,
    deadlines: BTreeSet<(Instant, u64)>,
    runnable: VecDeque<Poll>,
    last_token: u64,
    waits_no_more: bool,
}

impl Polls {
    pub fn run(&mut self, link: &Link, mut poll: Poll, outbox: &mut Outbox) -> Step {
        let to = poll.reply_to();
        poll.reading().max_bytes = poll.max_bytes.min(link.front.budget.answers.spare_bytes());
        let mut broker = link.engine().lock();
        let outcome = match poll.ask(&mut broker) {
            Ok(outcome) => outcome,
            Err(detour) => {
                drop(broker);
                return self.take_detour(link, poll, detour);
            }
        };
        if let (Some(key), Some(deadline)) =
            (outcome.awaited(), poll.deadline.filter(|_| !self.waits_no_more))
        {
            if self.waiting.len() >= POLLS_PER_CONNECTION {
                let text = format!(
                    "this connection has its limit of {POLLS_PER_CONNECTION} waiting pulls; spread the queues over more clients"
                );
                return Step::Failed(to, Reason::Full.because(text).into());
            }
            let (stock, filter) = (&link.front.budget.polls, poll.reading().filter.as_ref());
            let bytes = POLL_BYTES + filter.map_or(0, |filter| filter.text().len() * BYTES_PER_FILTER_BYTE);
            let permit = if self.waiting.len() < MODEST_POLLS {
                stock.try_take(bytes)
            } else {
                stock.try_take_spare(bytes)
            };
            let Some(permit) = permit else {
                let text = "waiting pulls fill their share of the broker's memory; raise --memory";
                return Step::Failed(to, Reason::Full.because(text).into());
            };
            self.last_token += 1;
            // Under the same lock as the request, so that no message can come between the two.
            broker.watch(key, Watch { connection: link.id, token: self.last_token });
            self.deadlines.insert((deadline, self.last_token));
            self.waiting.insert(
                self.last_token,
                (key, Poll { has_waited: true, accepted: Accepted::default(), ..poll }, permit),
            );
            return Step::Done;
        }
        let ticket = if outcome.is_tentative() { broker.ticket() } else { broker.doubt() };
        drop(broker);

        let bytes = outcome.bytes();
        let fits = bytes == 0 || outbox.make_room(bytes);
        match if fits {
            outcome.write(link, &poll, Wait::Never, outbox.after(ticket.as_ref()))
        } else {
            Ok(false)
        } {
            Ok(true) => Step::Done,
            Err(error) => Step::Failed(to, error.into()),
            Ok(false) => Step::Cold(
                bytes,
                Box::new(move |link| {
                    let mut frame = Vec::with_capacity(bytes + 256);
                    match outcome.write(link, &poll, Wait::Allowed, &mut frame) {
                        Ok(_) => Warmed::Frame { frame, is_tentative: ticket.is_some() },
                        Err(error) => Warmed::Answer(to, Err(error.into())),
                    }
                }),
            ),
        }
    }

    fn take_detour(&mut self, link: &Link, mut poll: Poll, detour: Detour) -> Step {
        match detour {
            Detour::Refused(refusal) => Step::Failed(poll.reply_to(), refusal.into()),
            Detour::LoadPage(miss) => poll.after(move |link, _| Ok(link.engine().load_page(miss)?)),
            Detour::Bury(burials) => poll.after(move |link, _| {
                burials.iter().try_for_each(|burial| link.engine().bury(burial, &mut Vec::new()))
            }),
            Detour::Judge(mut inquiry) => {
                match link.engine().judge(&mut inquiry, poll.accepted.cleared(), Wait::Never) {
                    Err(error) => Step::Failed(poll.reply_to(), error.into()),
                    Ok(true) => {
                        poll.reading().verdicts = Some(inquiry.verdicts);
                        self.retry(poll);
                        Step::Done
                    }
                    Ok(false) => poll.after(move |link, poll| {
                        link.engine().judge(&mut inquiry, &mut poll.accepted, Wait::Allowed)?;
                        poll.reading().verdicts = Some(inquiry.verdicts);
                        Ok(())
                    }),
                }
            }
        }
    }

    pub fn next_runnable(&mut self) -> Option<Poll> {
        self.runnable.pop_front()
    }

    pub fn retry(&mut self, poll: Poll) {
        self.runnable.push_back(poll);
    }

    pub fn wake(&mut self, tokens: &[u64]) {
        for token in tokens {
            // A poll can expire while its wake is in the mail.
            if let Some((_, poll, _)) = self.waiting.remove(token) {
                self.deadlines.remove(&(poll.deadline.expect("it was waiting"), *token));
                self.runnable.push_back(poll);
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    /// Gives the polls whose time is up one last run.
    pub fn expire(&mut self, link: &Link, now: Instant) {
        let mut broker = link.engine().lock();
        for (_, token) in self.deadlines.extract_if(..=(now, u64::MAX), |_| true) {
            let (key, poll, _) = self.waiting.remove(&token).expect("a deadline has its poll");
            broker.unwatch(key, Watch { connection: link.id, token });
            self.runnable.push_back(Poll { deadline: None, ..poll });
        }
    }

    pub fn stop_waiting(&mut self, link: &Link) {
        self.waits_no_more = true;
        self.expire_all(link);
    }

    pub fn expire_all(&mut self, link: &Link) {
        self.expire(link, Instant::now() + LONGEST_WAIT);
    }
}
