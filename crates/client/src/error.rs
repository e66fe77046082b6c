use std::io;

use apogee_wire::message::MalformedRecord;
use apogee_wire::{FieldError, FrameError, HeaderError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect to {address}: {cause}; check that a server is running there")]
    Connect { address: String, cause: io::Error },
    #[error("the connection broke: {0}")]
    Broken(io::Error),
    #[error("the server refused with code {code}: {}", remark.escape_debug())]
    Refused { code: i32, remark: String },
    #[error("the server's response is malformed: {0}")]
    Malformed(String),
}

macro_rules! malformed {
    ($($error:ty),*) => {$(
        impl From<$error> for Error {
            fn from(error: $error) -> Self {
                Self::Malformed(error.to_string())
            }
        }
    )*};
}
malformed!(FrameError, HeaderError, FieldError, MalformedRecord, serde_json::Error);
