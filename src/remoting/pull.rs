//! Pulls, and the ones that wait for a message.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use apogee_broker::{Asker, Filter, Found, Pull, Pulled, Reason, Stop, Watch, WatchKey};
use apogee_store::{QueueOffset, StoreError, Wait};
use apogee_wire::FrameWriter;
use apogee_wire::code::{pull_flag, response};
use foldhash::HashMap;
use tokio::time::Instant;

use super::reply::{Failure, ReplyTo};
use super::session::{ColdWork, Warmed};
use super::{Link, Request};
use crate::engine;

/// Clients ask for 15 to 30 s.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// A client has one for each queue that it reads.
const PULLS_PER_CONNECTION: usize = 100_000;

/// A pull that has not been answered.
pub struct OpenPull {
    opaque: i32,
    pull: Pull,
    /// It may wait for a message until then.
    deadline: Option<Instant>,
    has_waited: bool,
}

impl OpenPull {
    pub fn parse(link: &Link, request: &Request) -> Result<Self, Failure> {
        let fields = &request.header.fields;
        let flags: i32 = fields.optional("sysFlag")?.unwrap_or(0);
        let has = |flag| flags & flag != 0;
        let text = |name| fields.get(name).unwrap_or_default();
        let wait =
            Duration::from_millis(fields.optional::<i64>("suspendTimeoutMillis")?.unwrap_or(0).max(0) as u64);
        let commit = fields.optional::<i64>("commitOffset")?.filter(|_| has(pull_flag::COMMIT));
        let max_bytes = fields.optional::<i64>("maxMsgBytes")?.filter(|&bytes| bytes > 0);
        let pull = Pull {
            connection: link.id,
            asker: if request.rebalances_without_lookup() { Asker::Impatient } else { request.asker() },
            group: fields.text("consumerGroup")?.into(),
            topic: fields.text("topic")?.into(),
            queue: fields.required("queueId")?,
            offset: fields.required::<i64>("queueOffset")?.try_into().ok().map(QueueOffset),
            max_messages: fields.required("maxMsgNums")?,
            max_bytes: max_bytes.map_or(usize::MAX, |bytes| bytes as usize),
            filter: has(pull_flag::EXPRESSION)
                .then(|| Filter::parse(text("expressionType"), text("subscription")))
                .transpose()?,
            commit: commit.and_then(|offset| offset.try_into().ok()).map(QueueOffset),
        };
        let deadline =
            (has(pull_flag::HOLD) && !wait.is_zero()).then(|| Instant::now() + wait.min(LONGEST_WAIT));
        Ok(Self { opaque: request.header.opaque, pull, deadline, has_waited: false })
    }
}

/// What is left to do after running a pull.
pub enum Step {
    /// It is answered, or waiting.
    Done,
    Failed(ReplyTo, Failure),
    Cold(ColdWork<Warmed>),
}

#[derive(Default)]
pub struct Pulls {
    waiting: HashMap<u64, (WatchKey, OpenPull)>,
    deadlines: BTreeSet<(Instant, u64)>,
    runnable: VecDeque<OpenPull>,
    last_token: u64,
}

impl Pulls {
    pub fn run(&mut self, link: &Link, mut open: OpenPull, out: &mut Vec<u8>) -> Step {
        let to = ReplyTo(Some(open.opaque));
        let mut broker = link.engine().lock();
        let pulled = match broker.pull(&mut open.pull, engine::now()) {
            Ok(pulled) => pulled,
            Err(Stop::Refused(refusal)) => return Step::Failed(to, refusal.into()),
            Err(Stop::Cold(miss)) => {
                return Step::Cold(Box::new(move |link| match link.engine().load_page(miss) {
                    Ok(()) => Warmed::Pull(Box::new(open)),
                    Err(error) => Warmed::Answer(to, Err(error.into())),
                }));
            }
        };
        match (&pulled.found, open.deadline) {
            (&Found::Nothing(key), Some(deadline)) => {
                if self.waiting.len() >= PULLS_PER_CONNECTION {
                    let text =
                        format!("this connection has its limit of {PULLS_PER_CONNECTION} waiting pulls");
                    return Step::Failed(to, Reason::Full.because(text).into());
                }
                self.last_token += 1;
                // Under the same lock as the pull, so that no message can come between the two.
                broker.watch(key, Watch { connection: link.id, token: self.last_token });
                self.deadlines.insert((deadline, self.last_token));
                self.waiting.insert(self.last_token, (key, OpenPull { has_waited: true, ..open }));
                return Step::Done;
            }
            // Answering each unwanted message would make a rare tag cost a round trip for every commit.
            (Found::NoMatch, Some(_)) if open.has_waited && pulled.next == pulled.stored.end => {
                drop(broker);
                open.pull.offset = Some(pulled.next);
                return self.run(link, open, out);
            }
            _ => drop(broker),
        }

        let opaque = open.opaque;
        match write_pulled(link, opaque, &pulled, Wait::Never, out) {
            Ok(true) => Step::Done,
            Err(error) => Step::Failed(to, error.into()),
            Ok(false) => Step::Cold(Box::new(move |link| {
                let mut frame = Vec::new();
                match write_pulled(link, opaque, &pulled, Wait::Allowed, &mut frame) {
                    Ok(_) => Warmed::Frame(frame),
                    Err(error) => Warmed::Answer(to, Err(error.into())),
                }
            })),
        }
    }

    pub fn next_runnable(&mut self) -> Option<OpenPull> {
        self.runnable.pop_front()
    }

    pub fn retry(&mut self, pull: OpenPull) {
        self.runnable.push_back(pull);
    }

    pub fn wake(&mut self, tokens: &[u64]) {
        for token in tokens {
            // A pull can expire while its wake is in the mail.
            if let Some((_, open)) = self.waiting.remove(token) {
                self.deadlines.remove(&(open.deadline.expect("it was waiting"), *token));
                self.runnable.push_back(open);
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    /// Gives the pulls whose time is up one last run.
    pub fn expire(&mut self, link: &Link, now: Instant) {
        let mut broker = link.engine().lock();
        for (_, token) in self.deadlines.extract_if(..=(now, u64::MAX), |_| true) {
            let (key, open) = self.waiting.remove(&token).expect("a deadline has its pull");
            broker.unwatch(key, Watch { connection: link.id, token });
            self.runnable.push_back(OpenPull { deadline: None, ..open });
        }
    }

    pub fn abandon(&mut self, link: &Link) {
        self.expire(link, Instant::now() + LONGEST_WAIT);
    }
}

/// Appends the answer. Gives `false`, and appends nothing, if that would mean waiting against `wait`.
fn write_pulled(
    link: &Link,
    opaque: i32,
    pulled: &Pulled,
    wait: Wait,
    out: &mut Vec<u8>,
) -> Result<bool, StoreError> {
    let (code, remark, spans) = match &pulled.found {
        Found::Messages(spans) => (response::OK, "FOUND", &spans[..]),
        Found::NoMatch => (response::PULL_AGAIN, "NO_MATCHED_MESSAGE", &[][..]),
        Found::Nothing(_) => (response::NOTHING_NEW, "NO_NEW_MESSAGE", &[][..]),
        Found::OutOfRange => (response::OFFSET_MOVED, "OFFSET_OUT_OF_RANGE", &[][..]),
    };
    let start = out.len();
    let complete = FrameWriter::response(out, code, opaque, Some(remark))
        .number("nextBeginOffset", pulled.next.0)
        .number("minOffset", pulled.stored.start.0)
        .number("maxOffset", pulled.stored.end.0)
        .number("suggestWhichBrokerId", 0)
        .body(|out| link.engine().reader.gather(spans, wait, out));
    if !matches!(complete, Ok(true)) {
        out.truncate(start);
    }
    complete
}
