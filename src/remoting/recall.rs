//! Recalling a delayed message.
//!
//! Its handle is URL-safe Base64 of `v1 topic broker due id position`. Clients read the first five.

use apogee_store::{Hold, Millis, Position};
use base64::prelude::{BASE64_URL_SAFE, Engine as _};

use super::Request;
use super::reply::{Answer, Failure, Reply};
use super::session::ColdWork;
use crate::engine::now;

/// All of a handle that is known before the commit.
pub struct Stub(String);

impl Stub {
    pub fn new(topic: &str, broker: &str, due: Millis, id: &str) -> Self {
        Self(format!("v1 {topic} {broker} {due} {id}"))
    }

    pub fn handle(&self, position: Position) -> String {
        BASE64_URL_SAFE.encode(format!("{} {position}", self.0))
    }
}

fn read_handle(handle: &str) -> Option<(Hold, String)> {
    let text = String::from_utf8(BASE64_URL_SAFE.decode(handle).ok()?).ok()?;
    let (stub, position) = text.rsplit_once(' ')?;
    let ["v1", _, _, due, id] = stub.splitn(5, ' ').collect::<Vec<_>>()[..] else { return None };
    Some((Hold { due: Millis(due.parse().ok()?), position: Position(position.parse().ok()?) }, id.into()))
}

pub fn recall(request: &Request) -> Result<ColdWork<Answer>, Failure> {
    let fields = &request.header.fields;
    let topic = fields.text("topic")?.to_owned();
    let (hold, id) = read_handle(fields.text("recallHandle")?)
        .ok_or_else(|| Failure::bad_request("the recall handle is not one that this broker gave out"))?;
    Ok(Box::new(move |link| {
        let mut buffer = Vec::new();
        let found = link.engine().reader.record(hold.position, &mut buffer)?;
        let is_held = link.engine().is_held(found)?;
        link.engine().lock().recall(&topic, hold, found.filter(|_| is_held), now())?;
        Ok(Reply::default().field("msgId", id))
    }))
}
