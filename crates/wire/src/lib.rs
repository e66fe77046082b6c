//! RocketMQ's remoting protocol as plain functions over bytes. Nothing here does I/O.
//!
//! Read a request with [`Frame::split`] and [`Header::parse`]; write one with [`FrameWriter`].
//! [`body`] holds the JSON bodies, and [`message`] the record that consumers decode.

pub mod body;
pub mod code;
mod cursor;
mod frame;
mod header;
pub mod message;

pub use frame::{Encoding, Frame, FrameError, FrameWriter, MAX_FRAME_BYTES};
pub use header::{FieldError, Fields, Header, HeaderError, Language, PROTOCOL_VERSION};
