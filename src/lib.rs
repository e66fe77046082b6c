//! The `apogee` binary: everything that touches a socket, a thread or a clock.
//!
//! `server` joins the parts. `remoting` translates RocketMQ's protocol into calls on the
//! broker, and `engine` runs the broker against the store. `replica` makes that one of several copies,
//! and `routes` is what name servers know.

mod bench;
pub mod cli;
mod complaints;
pub mod config;
pub mod duty;
pub mod engine;
mod listener;
mod memory;
pub mod offload;
mod remoting;
pub mod replica;
mod routes;
mod server;
