//! A low-level client for any broker that speaks RocketMQ's remoting protocol.
//!
//! A [`Connection`] pipelines: queue any number of requests, then take the responses as they come.
//! It does no routing and no retrying.

mod admin;
mod connection;
mod error;
mod pull;
mod send;

pub use connection::{Connection, Response};
pub use error::Error;
pub use pull::{Pull, Pulled};
pub use send::{Acknowledgement, Outgoing};
