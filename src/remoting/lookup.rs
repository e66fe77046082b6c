//! Finding offsets and single messages.

use std::ops::Range;

use apogee_store::{Millis, Position, QueueOffset};

use super::reply::{Answer, Failure, Reply};
use super::session::ColdWork;
use super::{Link, Request};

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
        let found = link.engine().reader.record(position, &mut buffer)?;
        link.engine().ask_cold(|broker| broker.read(position, found))?.encode(&mut body);
        Ok(Reply::bytes(body))
    }))
}
