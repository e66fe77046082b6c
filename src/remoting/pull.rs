//! A pull and its answer.

use apogee_broker::{Filter, Found, Pull, Pulled};
use apogee_store::{QueueOffset, StoreError};
use apogee_wire::FrameWriter;
use apogee_wire::code::{pull_flag, response};

use super::polls::{self, Poll, Query};
use super::reply::Failure;
use super::{Link, Request};
use crate::engine::Records;

pub fn parse(link: &Link, request: &Request) -> Result<Poll, Failure> {
    let fields = &request.header.fields;
    let flags: i32 = fields.optional("sysFlag")?.unwrap_or(0);
    let flagged = |flag, name| fields.optional::<i64>(name).map(|value| value.filter(|_| flags & flag != 0));
    let text = |name| fields.get(name).unwrap_or_default();
    let offset = |offset: i64| offset.try_into().ok().map(QueueOffset);
    let filter = (flags & pull_flag::EXPRESSION != 0)
        .then(|| Filter::parse(text("expressionType"), text("subscription")));
    let pull = Pull {
        reading: polls::reading(link, request, filter.transpose()?)?,
        queue: fields.required("queueId")?,
        offset: offset(fields.required("queueOffset")?),
        commit: flagged(pull_flag::COMMIT, "commitOffset")?.and_then(offset),
    };
    Ok(Poll::new(request, Query::Pull(pull), flagged(pull_flag::HOLD, "suspendTimeoutMillis")?))
}

pub fn write(out: &mut Vec<u8>, opaque: i32, pulled: &Pulled, records: Records) -> Result<bool, StoreError> {
    let (code, remark, spans) = match &pulled.found {
        Found::Messages(spans) => (response::OK, "FOUND", &spans[..]),
        Found::NoMatch => (response::PULL_AGAIN, "NO_MATCHED_MESSAGE", &[][..]),
        Found::Nothing(_) => (response::NOTHING_NEW, "NO_NEW_MESSAGE", &[][..]),
        Found::Moved => (response::OFFSET_MOVED, "OFFSET_MOVED", &[][..]),
    };
    FrameWriter::response(out, code, opaque, Some(remark))
        .number("nextBeginOffset", pulled.next.0)
        .number("minOffset", pulled.stored.start.0)
        .number("maxOffset", pulled.stored.end.0)
        .number("suggestWhichBrokerId", 0)
        .body(|out| records.visit(spans, |record| out.extend_from_slice(record)))
}
