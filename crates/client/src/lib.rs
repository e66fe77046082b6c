//! A low-level client for any broker that speaks RocketMQ's remoting protocol.
//!
//! A [`Connection`] pipelines: queue any number of requests, then take the responses as they come.
//! It does no routing and no retrying.

mod admin;
mod connection;
mod error;
mod offsets;
mod pop;
mod pull;
mod send;

pub use connection::{Connection, Response};
pub use error::Error;
pub use pop::{Lease, Pop, Popped};
pub use pull::{Filter, Messages, Pull, Pulled};
pub use send::{Acknowledgement, Outgoing};

fn now_ms() -> u64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
