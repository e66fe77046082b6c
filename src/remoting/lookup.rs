//! Finding offsets and messages.

use std::ops::Range;

use apogee_broker::limits;
use apogee_store::{Millis, Position, QueueOffset};
use apogee_wire::code::response;

use super::reply::{Answer, Failure, Reply};
use super::session::ColdWork;
use super::{Link, Request};
use crate::engine::now;

/// Client 3.2 takes frames of up to 8 MiB.
const BYTES_PER_PAGE: usize = 7 << 20;

pub fn queue_offset(link: &Link, request: &Request, pick: fn(Range<QueueOffset>) -> QueueOffset) -> Answer {
    let fields = &request.header.fields;
    let offsets = link.engine().lock().queue_offsets(fields.text("topic")?, fields.required("queueId")?);
    Ok(Reply::default().field("offset", pick(offsets)))
}

/// The first message at or after a time; with the upper boundary, the last one at or before it.
pub fn offset_at_time(request: &Request) -> Result<ColdWork<Answer>, Failure> {
    let fields = &request.header.fields;
    let (topic, queue) = (fields.text("topic")?.to_owned(), fields.required("queueId")?);
    let time = Millis(fields.required::<i64>("timestamp")?.max(0) as u64);
    let upper = u64::from(fields.get("boundaryType").is_some_and(|it| it.eq_ignore_ascii_case("upper")));
    Ok(Box::new(move |link| {
        let offset = link.engine().ask_cold(|broker| broker.offset_at(&topic, queue, time + upper))?;
        Ok(Reply::default().field("offset", offset.0.saturating_sub(upper)))
    }))
}

pub fn message(request: &Request) -> Result<ColdWork<Answer>, Failure> {
    let position = Position(request.header.fields.required("offset")?);
    Ok(Box::new(move |link| {
        let (mut buffer, mut body) = (Vec::new(), Vec::new());
        link.engine().message(position, &mut buffer)?.encode(&mut body);
        Ok(Reply::bytes(body))
    }))
}

/// Newest first. If there are more, the answer has a `nextPosition`; send it as `beforePosition` to go on.
pub fn by_key(request: &Request) -> Result<ColdWork<Answer>, Failure> {
    let fields = &request.header.fields;
    let (topic, key) = (fields.text("topic")?.to_owned(), fields.text("key")?.to_owned());
    let time = |name| fields.required::<i64>(name).map(|time| Millis(time.max(0) as u64));
    let times = time("beginTimestamp")?..=time("endTimestamp")?;
    let mut room = fields.required::<usize>("maxNum")?.clamp(1, limits::MESSAGES_PER_PULL);
    let before = Position(fields.optional("beforePosition")?.unwrap_or(u64::MAX));
    Ok(Box::new(move |link| {
        let (search, mut body) = (link.engine().lock().key_search(&topic, &key, times)?, Vec::new());
        let next = link.engine().find(&search, before, |message| {
            // A message that would overflow the frame begins the next page.
            let fits = body.is_empty() || body.len() + message.encoded_len() <= BYTES_PER_PAGE && room > 0;
            if fits {
                message.encode(&mut body);
                room -= 1;
            }
            fits
        })?;
        if body.is_empty() {
            return Err(Failure::Negative(
                response::NOT_FOUND,
                "no message has this key in that time".into(),
            ));
        }
        // The index is never behind the log.
        let reply =
            Reply::bytes(body).field("indexLastUpdateTimestamp", now()).field("indexLastUpdatePhyoffset", 0);
        Ok(next.into_iter().fold(reply, |reply, left_out| reply.field("nextPosition", left_out + 1)))
    }))
}
