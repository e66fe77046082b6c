//! Deciding transactions, and asking producers to.

use apogee_broker::Decision;
use apogee_store::message::{OffsetId, properties, sys_flag};
use apogee_store::{Content, Position, StoreError};
use apogee_wire::FrameWriter;
use apogee_wire::code::request;

use super::reply::{Answer, Failure, Reply};
use super::session::ColdWork;
use super::{Link, Request};
use crate::engine::now;

/// The half message's position, and the work, which reads nothing else.
pub fn end(request: &Request) -> Result<(Position, ColdWork<Answer>), Failure> {
    let fields = &request.header.fields;
    let (group, position) =
        (fields.text("producerGroup")?.to_owned(), Position(fields.required("commitLogOffset")?));
    let decision = match fields.required("commitOrRollback")? {
        sys_flag::COMMITTED => Some(Decision::Commit),
        sys_flag::ROLLED_BACK => Some(Decision::Rollback),
        // The producer cannot tell yet, and will be asked again.
        0 => None,
        other => return Err(Failure::bad_request(format!("`commitOrRollback` is {other}; use 8, 12 or 0"))),
    };
    let work = move |link: &Link| {
        if let Some(decision) = decision {
            let mut buffer = Vec::new();
            let found = link.engine().reader.record(position, &mut buffer)?;
            link.engine().lock().end_transaction(&group, position, decision, found, now())?;
        }
        Ok(Reply::default())
    };
    Ok((position, Box::new(work)))
}

/// The request that asks about a transaction, or nothing if that has been decided meanwhile. This can block.
pub fn check(link: &Link, position: Position) -> Result<Vec<u8>, StoreError> {
    let (mut buffer, mut frame) = (Vec::new(), Vec::new());
    if let Some(Content::Message(_, half)) =
        link.engine().surviving_record(position, &mut buffer)?.map(|it| it.content)
        && link.engine().lock().count_check(position)
    {
        let offset_id = OffsetId::new(half.store_host, position.0);
        let id = properties::get(half.properties, properties::UNIQUE_ID).unwrap_or(offset_id.as_str());
        FrameWriter::one_way(&mut frame, request::CHECK_TRANSACTION)
            .text("topic", half.topic)
            .number("tranStateTableOffset", half.queue_offset)
            .number("commitLogOffset", position.0)
            .text("msgId", id)
            .text("transactionId", id)
            .text("offsetMsgId", offset_id.as_str())
            .text("bname", &link.engine().settings.broker)
            .body(|out| half.encode(out));
    }
    Ok(frame)
}
