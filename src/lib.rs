//! The `apogee` binary: everything that touches a socket, a thread or a clock.
//!
//! [`server::Server`] joins the parts. `remoting` translates RocketMQ's protocol into calls on the
//! broker, and `engine` runs the broker against the store.

mod bench;
pub mod cli;
mod complaints;
pub mod config;
pub mod engine;
mod memory;
mod remoting;
pub mod server;
