//! POP, and what its consumers say about each message.
//!
//! The client builds a message's handle itself, from the answer and the record:
//! `startOffset popTime invisibleTime reviveQid retry brokerName queueId offset`. Since a retry comes
//! from the message's own queue, only the time matters here.

use apogee_broker::{Filter, Handle, Pop, Popped, names};
use apogee_store::message::Message;
use apogee_store::{Millis, QueueOffset, StoreError};
use apogee_wire::body::Acks;
use apogee_wire::code::response;
use apogee_wire::{Fields, FrameWriter};
use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::polls::{self, Poll, Query};
use super::reply::{Answer, Failure, Reply};
use super::{Link, Request};
use crate::engine::{Records, now};

/// RocketMQ spreads its acks over queues, and clients echo the number of one.
const REVIVE_QUEUE: u32 = 0;

/// `bornTime` is not read: it is the client's clock, and a skew would starve the consumer.
pub fn parse(link: &Link, request: &Request) -> Result<Poll, Failure> {
    let fields = &request.header.fields;
    let filter = fields.get("exp").map(|text| Filter::parse(fields.get("expType").unwrap_or_default(), text));
    let pop = Pop {
        reading: polls::reading(link, request, filter.transpose()?)?,
        queue: fields.required::<i32>("queueId")?.try_into().ok(),
        invisible_ms: fields.required("invisibleTime")?,
        ordered: fields.flag("order").unwrap_or(false),
        attempt_id: fields.get("attemptId").map(|id| id[..id.floor_char_boundary(128)].into()),
        from_start: fields.optional("initMode")? == Some(0),
        address: link.origin.peer.to_string().into(),
        round: None,
    };
    Ok(Poll::new(request, Query::Pop(pop), fields.optional("pollTime")?))
}

pub fn write(
    out: &mut Vec<u8>,
    opaque: i32,
    popped: &Popped,
    invisible_ms: u64,
    records: Records,
) -> Result<bool, StoreError> {
    let code = if popped.spans.is_empty() { response::NOTHING_TO_POP } else { response::OK };
    let mut retries = popped.retries.iter();
    FrameWriter::response(out, code, opaque, None)
        .number("popTime", popped.granted_at.0)
        .number("invisibleTime", invisible_ms)
        .number("reviveQid", REVIVE_QUEUE)
        .number("restNum", popped.remaining)
        .body(|out| {
            records.visit(&popped.spans, |record| {
                let start = out.len();
                out.extend_from_slice(record);
                Message::add_reconsume_times(
                    &mut out[start..],
                    *retries.next().expect("one for each message"),
                );
            })
        })
}

fn handle<'a>(fields: &'a Fields) -> Result<Handle<'a>, Failure> {
    let popped_at = fields.text("extraInfo")?.split(' ').nth(1).and_then(|time| time.parse().ok());
    Ok(Handle {
        group: fields.text("consumerGroup")?,
        topic: fields.text("topic")?,
        queue: fields.required("queueId")?,
        offset: QueueOffset(fields.required("offset")?),
        granted_at: Millis(
            popped_at.ok_or_else(|| Failure::bad_request("`extraInfo` is not a message's handle"))?,
        ),
    })
}

pub fn ack(link: &Link, request: &Request) -> Answer {
    link.engine().lock().ack(handle(&request.header.fields)?)?;
    Ok(Reply::default())
}

/// A refusal of one does not keep the others from counting.
pub fn ack_batch(link: &Link, request: &Request) -> Answer {
    let Acks { acks } = request.json()?;
    let (mut handles, mut outcome) = (Vec::new(), Ok(()));
    for ack in &acks {
        // They are looked up for each bit, under the broker's lock, so they must be short.
        if let Err(illegal) = names::check_group(&ack.group).and_then(|()| names::check_topic(&ack.topic)) {
            outcome = outcome.and(Err(illegal));
            continue;
        }
        let bits = BASE64_STANDARD
            .decode(&ack.bits)
            .map_err(|error| Failure::bad_request(format!("an ack's bit set: {error}")))?;
        let set = (0..bits.len() * 8)
            .filter(|bit| bits[bit / 8] >> (bit % 8) & 1 == 1)
            .take(Acks::MAX_MESSAGES + 1);
        handles.extend(set.map(|bit| Handle {
            group: &ack.group,
            topic: &ack.topic,
            queue: ack.queue,
            offset: QueueOffset(ack.start_offset) + bit as u64,
            granted_at: Millis(ack.popped_at_ms),
        }));
        if handles.len() > Acks::MAX_MESSAGES {
            return Err(Failure::bad_request(format!(
                "the batch acknowledges over {} messages; split it",
                Acks::MAX_MESSAGES
            )));
        }
    }
    let mut broker = link.engine().lock();
    for handle in handles {
        outcome = outcome.and(broker.ack(handle));
    }
    outcome?;
    Ok(Reply::default())
}

pub fn change_invisible_time(link: &Link, request: &Request) -> Answer {
    let (fields, now) = (&request.header.fields, now());
    let invisible_ms: u64 = fields.required("invisibleTime")?;
    link.engine().lock().change_lease(handle(fields)?, invisible_ms, now)?;
    Ok(Reply::default()
        .field("popTime", now)
        .field("invisibleTime", invisible_ms)
        .field("reviveQid", REVIVE_QUEUE))
}
