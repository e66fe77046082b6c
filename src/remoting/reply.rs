//! Answers to everything but sends and pulls, which write their own frames.

use std::fmt::Display;
use std::io::Write;

use apogee_broker::{Reason, Refusal};
use apogee_store::StoreError;
use apogee_wire::body::{IntegerKeys, write_json};
use apogee_wire::code::response;
use apogee_wire::{FieldError, FrameWriter};
use serde::Serialize;

use super::{Link, Request};
use crate::engine::ColdError;

pub type Answer = Result<Reply, Failure>;

#[derive(Default)]
pub struct Reply {
    fields: Vec<(&'static str, String)>,
    body: Vec<u8>,
}

impl Reply {
    pub fn field(mut self, name: &'static str, value: impl ToString) -> Self {
        self.fields.push((name, value.to_string()));
        self
    }

    pub fn bytes(body: Vec<u8>) -> Self {
        Self { body, ..Self::default() }
    }

    pub fn json(value: &impl Serialize, keys: IntegerKeys) -> Self {
        let mut body = Vec::new();
        write_json(&mut body, value, keys);
        Self::bytes(body)
    }
}

pub enum Failure {
    /// Something is wrong, which the log should say too.
    Error(i32, String),
    /// An ordinary "no" that clients meet in their daily work.
    Negative(i32, String),
    /// No answer is safe.
    HangUp(String),
}

impl Failure {
    pub fn bad_request(text: impl Display) -> Self {
        Self::Error(response::BAD_PARAMETER, abridged(text))
    }

    pub fn unsupported(code: i32, role: &str) -> Self {
        Self::Error(response::UNSUPPORTED, format!("request code {code} is not supported by this {role}"))
    }
}

/// A parser's error can quote its input at any length.
pub fn abridged(text: impl Display) -> String {
    let mut start = [0; 400];
    let mut rest = &mut start[..];
    // It fails once there is no more room.
    let _ = write!(rest, "{text}");
    let unused = rest.len();
    String::from_utf8_lossy(&start[..start.len() - unused]).into()
}

impl From<Refusal> for Failure {
    fn from(Refusal { reason, text }: Refusal) -> Self {
        let code = match reason {
            Reason::NoTopic => response::NO_TOPIC,
            Reason::NoGroup => response::NO_GROUP,
            Reason::NoSubscription => response::NO_SUBSCRIPTION,
            Reason::NoMessage => response::SYSTEM_ERROR,
            Reason::Forbidden => response::NO_PERMISSION,
            Reason::BadArgument => response::BAD_PARAMETER,
            Reason::BadExpression => response::BAD_EXPRESSION,
            Reason::BadMessage => response::ILLEGAL_MESSAGE,
            Reason::Full => response::UNAVAILABLE,
            Reason::NoLease => return Self::Negative(response::NO_MESSAGE, text),
            Reason::Superseded => return Self::Negative(response::SYSTEM_ERROR, text),
        };
        Self::Error(code, text)
    }
}

impl From<FieldError> for Failure {
    fn from(error: FieldError) -> Self {
        Self::bad_request(error)
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Error(response::SYSTEM_ERROR, error.to_string())
    }
}

impl From<ColdError> for Failure {
    fn from(error: ColdError) -> Self {
        match error {
            ColdError::Refused(refusal) => refusal.into(),
            ColdError::Store(error) => error.into(),
        }
    }
}

/// The id to answer under, or `None` for a one-way request.
#[derive(Debug, Clone, Copy)]
pub struct ReplyTo(pub Option<i32>);

impl ReplyTo {
    pub fn of(request: &Request) -> Self {
        Self((!request.header.is_one_way()).then_some(request.header.opaque))
    }

    /// A one-way request's error is logged all the same, since nobody else will hear of it.
    pub fn write(self, link: &Link, answer: Answer, out: &mut Vec<u8>) {
        if let Err(Failure::Error(_, text)) = &answer {
            link.complain(text);
        }
        self.write_quietly(answer, out);
    }

    pub fn write_quietly(self, answer: Answer, out: &mut Vec<u8>) {
        let Some(opaque) = self.0 else { return };
        match answer {
            Ok(Reply { fields, body }) => (fields.iter())
                .fold(FrameWriter::response(out, response::OK, opaque, None), |frame, (name, value)| {
                    frame.text(name, value)
                })
                .body(|out| out.extend_from_slice(&body)),
            Err(Failure::Error(code, text) | Failure::Negative(code, text)) => {
                FrameWriter::response(out, code, opaque, Some(&text)).finish();
            }
            Err(Failure::HangUp(_)) => {}
        }
    }
}
