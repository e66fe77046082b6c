//! Request-reply. A reply goes straight to the client that waits for it, and is not stored.

use std::time::Duration;

use apogee_broker::Reason;
use apogee_store::message::{OffsetId, properties};
use apogee_wire::FrameWriter;
use apogee_wire::code::{request, response};

use super::reply::{Answer, Failure, Reply};
use super::{Link, Request, send};
use crate::engine::now;

const PATIENCE: Duration = Duration::from_secs(10);

/// Succeeds only once the requester has taken the reply.
pub fn relay(link: &Link, request: &Request) -> Result<impl Future<Output = Answer> + use<>, Failure> {
    let (topic, reply) = (send::topic(request)?.into_owned(), send::submission(link, request, now())?);
    link.engine().settings.check_body(reply.body)?;
    let requester = properties::get(reply.properties, properties::REPLY_TO).ok_or_else(|| {
        Failure::bad_request(format!(
            "the reply lacks {}; build it with MessageUtil.createReplyMessage",
            properties::REPLY_TO
        ))
    })?;
    let undelivered = |why: &str| {
        Failure::Error(response::SYSTEM_ERROR, format!("a reply was not delivered: its requester {why}"))
    };
    let mailbox = link.engine().mailbox_of(requester).ok_or_else(|| undelivered("is not connected"))?;

    let bytes = reply.body.len() + reply.properties.len();
    let permit = link.front.budget.requests.stock(bytes).try_take(bytes).ok_or_else(|| {
        Reason::Full
            .because("requests and replies under way fill their share of the broker's memory; try again")
    })?;
    let (body, properties) = (reply.body.to_vec(), reply.properties.to_owned());
    let (flag, sys_flag, born_at, born_host, store_host) =
        (reply.flag, reply.sys_flag, reply.born_at, reply.born_host, reply.store_host);
    let write = Box::new(move |out: &mut Vec<u8>, opaque| {
        FrameWriter::request(out, request::DELIVER_REPLY, opaque)
            .text("producerGroup", "reply")
            .text("topic", &topic)
            .text("defaultTopic", &topic)
            .number("defaultTopicQueueNums", 1)
            .number("queueId", 0)
            .number("sysFlag", sys_flag)
            .number("flag", flag)
            .text("properties", &properties)
            .number("reconsumeTimes", 0)
            .number("bornTimestamp", born_at.0)
            .text("bornHost", &born_host.to_string())
            .number("storeTimestamp", now().0)
            .text("storeHost", &store_host.to_string())
            .body(|out| out.extend_from_slice(&body));
        drop(permit);
    });
    Ok(async move {
        match tokio::time::timeout(PATIENCE, mailbox.relay(write)).await {
            // Clients expect a place, though the reply has none.
            Ok(Ok(true)) => Ok(Reply::default()
                .field("msgId", OffsetId::new(store_host, 0))
                .field("queueId", 0)
                .field("queueOffset", 0)),
            Ok(Ok(false)) => Err(undelivered("refused it")),
            Ok(Err(_)) => Err(undelivered("disconnected")),
            Err(_) => Err(undelivered("did not answer in 10 s")),
        }
    })
}
