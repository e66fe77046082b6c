//! Sends. A run of them is parsed without the broker's lock, then staged under one taking of it.

use std::borrow::Cow;
use std::net::SocketAddrV4;
use std::ops::Range;

use apogee_broker::{Asker, Destination, Draft, Reason, Sent, Settings, Submission, limits};
use apogee_store::{Millis, Position};
use apogee_wire::code::{request, response};
use apogee_wire::message::{BatchItem, OffsetId, properties};
use apogee_wire::{FieldError, FrameWriter};

use tokio::sync::OwnedSemaphorePermit;

use super::outbox::Outbox;
use super::recall::Stub;
use super::reply::{Failure, ReplyTo};
use super::{Link, Request};
use crate::engine::{self, Ticket};

/// The header's fields, which have two spellings.
struct FieldNames {
    topic: &'static str,
    queues_if_new: &'static str,
    queue: &'static str,
    sys_flag: &'static str,
    born_at: &'static str,
    flag: &'static str,
    properties: &'static str,
    reconsume_times: &'static str,
    max_retries: &'static str,
    batch: &'static str,
}

const LONG: FieldNames = FieldNames {
    topic: "topic",
    queues_if_new: "defaultTopicQueueNums",
    queue: "queueId",
    sys_flag: "sysFlag",
    born_at: "bornTimestamp",
    flag: "flag",
    properties: "properties",
    reconsume_times: "reconsumeTimes",
    max_retries: "maxReconsumeTimes",
    batch: "batch",
};

const SHORT: FieldNames = FieldNames {
    topic: "b",
    queues_if_new: "d",
    queue: "e",
    sys_flag: "f",
    born_at: "g",
    flag: "h",
    properties: "i",
    reconsume_times: "j",
    max_retries: "l",
    batch: "m",
};

fn names(request: &Request) -> &'static FieldNames {
    if matches!(request.header.code, request::SEND | request::SEND_REPLY) { &LONG } else { &SHORT }
}

/// A negative count is no count.
#[inline]
fn count(request: &Request, name: &'static str) -> Result<Option<u32>, FieldError> {
    Ok(request.header.fields.optional::<i32>(name)?.and_then(|count| count.try_into().ok()))
}

pub fn topic<'a>(request: &Request<'a>) -> Result<Cow<'a, str>, FieldError> {
    request.header.fields.shared(names(request).topic)
}

pub fn submission<'a, 'r>(
    link: &Link,
    request: &'r Request<'a>,
    now: Millis,
) -> Result<Submission<'a, 'r>, FieldError> {
    let (names, fields) = (names(request), &request.header.fields);
    Ok(Submission {
        body: request.body,
        properties: fields.get(names.properties).unwrap_or_default(),
        flag: fields.optional(names.flag)?.unwrap_or(0),
        sys_flag: fields.optional(names.sys_flag)?.unwrap_or(0),
        born_at: fields.optional::<i64>(names.born_at)?.map_or(now, |time| Millis(time as u64)),
        born_host: link.born_host(),
        store_host: link.store_host(),
        reconsume_times: count(request, names.reconsume_times)?.unwrap_or(0),
    })
}

/// Room for this many is taken at once, since growing step by step showed in profiles.
const USUAL_RUN: usize = 64;

#[derive(Default)]
pub struct Sends<'a> {
    sends: Vec<Send<'a>>,
    drafts: Vec<Draft<'a>>,
    /// Read once for the run.
    now: Option<Millis>,
}

struct Send<'a> {
    reply_to: ReplyTo,
    topic: Cow<'a, str>,
    queue: Option<u32>,
    queues_if_new: Option<u32>,
    asker: Asker,
    max_retries: Option<u32>,
    drafts: Range<usize>,
}

impl<'a> Sends<'a> {
    pub fn accepts(request: &Request) -> bool {
        matches!(request.header.code, request::SEND | request::SEND_COMPACT | request::SEND_BATCH)
            && !request.header.is_response()
    }

    pub fn is_empty(&self) -> bool {
        self.sends.is_empty()
    }

    pub fn add(&mut self, link: &Link, request: &Request<'a>) -> Result<(), Failure> {
        let (names, fields) = (names(request), &request.header.fields);
        let now = *self.now.get_or_insert_with(engine::now);
        let whole = submission(link, request, now)?;
        if self.sends.capacity() == 0 {
            self.sends.reserve(USUAL_RUN);
            self.drafts.reserve(USUAL_RUN);
        }
        let first = self.drafts.len();
        let mut send = Send {
            reply_to: ReplyTo::of(request),
            topic: topic(request)?,
            queue: count(request, names.queue)?,
            queues_if_new: count(request, names.queues_if_new)?,
            asker: request.asker(),
            max_retries: request.max_retries(names.max_retries)?,
            drafts: first..first,
        };

        let settings = &link.engine().settings;
        if fields.flag(names.batch).unwrap_or(request.header.code == request::SEND_BATCH) {
            self.add_batch(whole, settings, now).inspect_err(|_| self.drafts.truncate(first))?;
        } else {
            self.drafts.push(Draft::new(whole, settings, now)?);
        }
        send.drafts.end = self.drafts.len();
        self.sends.push(send);
        Ok(())
    }

    fn add_batch(
        &mut self,
        whole: Submission<'a, '_>,
        settings: &Settings,
        now: Millis,
    ) -> Result<(), Failure> {
        settings.check_body(whole.body)?;
        let mut rest = whole.body;
        for _ in 0..limits::MESSAGES_PER_SEND {
            if rest.is_empty() {
                break;
            }
            let BatchItem { flag, body, properties } =
                BatchItem::split(&mut rest).map_err(|error| Reason::BadMessage.because(error.to_string()))?;
            self.drafts.push(Draft::new(Submission { flag, body, properties, ..whole }, settings, now)?);
        }
        if !rest.is_empty() {
            let text = format!("the batch holds over {} messages; split it", limits::MESSAGES_PER_SEND);
            return Err(Reason::BadMessage.because(text).into());
        }
        Ok(())
    }

    /// Stages the run and empties it. If that filled the batch, gives the ticket to wait for.
    pub fn stage(
        &mut self,
        link: &Link,
        outbox: &mut Outbox,
        admission: Option<OwnedSemaphorePermit>,
    ) -> Option<Ticket> {
        let now = self.now.take().expect("a send was added");
        let mut broker = link.engine().lock();
        let outcomes: Vec<_> = (self.sends.iter())
            .map(|&Send { ref topic, queue, queues_if_new, asker, max_retries, ref drafts, .. }| {
                let to = Destination { connection: link.id, topic, queue, queues_if_new, asker, max_retries };
                broker.send(to, &mut self.drafts[drafts.clone()], now)
            })
            .collect();
        admission.into_iter().for_each(|permit| broker.admit(permit));
        let (ticket, backlogged) = (broker.ticket(), broker.is_backlogged());
        drop(broker);

        for (Send { reply_to, topic, drafts, .. }, outcome) in self.sends.drain(..).zip(outcomes) {
            match (outcome, reply_to.0) {
                (Ok(sent), Some(opaque)) => {
                    let id = || self.drafts[drafts.start].unique_id().unwrap_or("-");
                    let recall =
                        sent.due.map(|due| Stub::new(&topic, &link.engine().settings.broker, due, id()));
                    outbox.acknowledge(
                        ticket.as_ref().expect("a message is staged"),
                        Acknowledgement { opaque, sent, recall },
                    );
                }
                (Ok(_), None) => {}
                (Err(refusal), _) => reply_to.write(link, Err(refusal.into()), outbox.after(ticket.as_ref())),
            }
        }
        self.drafts.clear();
        ticket.filter(|_| backlogged)
    }
}

/// The answer to a send. It names positions, so it can be written only after the commit.
pub struct Acknowledgement {
    opaque: i32,
    sent: Sent,
    recall: Option<Stub>,
}

impl Acknowledgement {
    pub fn write(&self, out: &mut Vec<u8>, ticket: &Ticket, store_host: SocketAddrV4, settings: &Settings) {
        let positions = ticket.positions(&self.sent.slots);
        let id = |position: &Position| OffsetId::new(store_host, position.0);
        let mut frame = FrameWriter::response(out, response::OK, self.opaque, None);
        frame = match positions {
            [position] => frame.text("msgId", id(position).as_str()),
            _ => {
                let mut ids = String::new();
                positions.iter().for_each(|position| ids.extend([",", id(position).as_str()]));
                frame.text("msgId", &ids[1..])
            }
        };
        if let Some(stub) = &self.recall {
            frame = frame.text("recallHandle", &stub.handle(positions[0]));
        }
        (frame.number("queueId", self.sent.queue).number("queueOffset", self.sent.offset.0))
            .text(properties::REGION, &settings.region)
            .text(properties::TRACE_ON, settings.trace_on_text())
            .finish();
    }
}
