//! The broker's rules. This crate knows no protocol, does no I/O and reads no clock.
//!
//! A request is a method of [`Broker`], found in the module of its subject. A method that changes
//! something *stages* records in the open batch and answers at once; its caller must keep that answer
//! from the client until the batch is committed. [`commit`] describes that cycle.

mod catalog;
pub mod commit;
mod error;
mod filter;
mod groups;
pub mod limits;
mod members;
mod meter;
pub mod names;
mod offsets;
mod pull;
mod retry;
mod reunion;
mod schedule;
mod send;
mod settings;
mod topics;
mod watch;

use std::sync::Arc;

use apogee_store::{Millis, QueueIndex};

pub use catalog::{GroupConfig, Permission, Role, StartPolicy, TopicConfig};
pub use error::{Reason, Refusal, Stop};
pub use filter::Filter;
pub use members::{ConnectionId, Consumer};
pub use meter::Statistics;
pub use pull::{Found, Pull, Pulled};
pub use retry::SendBack;
pub use send::{Destination, Draft, Sent, Submission};
pub use settings::{DelayLevels, Settings};
pub use topics::Asker;
pub use watch::{Watch, WatchKey};

pub struct Broker {
    settings: Arc<Settings>,

    // Runs ahead of the log: it includes what is staged and not yet committed.
    catalog: catalog::Catalog,
    staging: commit::Staging,

    // Follows the log: it includes only what is committed.
    index: QueueIndex,
    schedule: schedule::Schedule,

    // Lost on a restart.
    members: members::Members,
    watches: watch::Watches,
    meters: meter::Meters,
    reunions: reunion::Reunions,
    events: Vec<Event>,
    stopping: bool,
}

/// Something that a connected client must be told.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// A waiting pull is worth trying again.
    Wake(Watch),
    /// The group's members or queues changed, so this member should divide the queues again.
    Rebalance { connection: ConnectionId, group: Arc<str> },
}

impl Broker {
    pub fn take_events(&mut self) -> impl Iterator<Item = Event> {
        self.events.drain(..)
    }

    pub fn statistics(&self, now: Millis) -> Statistics {
        self.meters.read(now, self.schedule.len(), self.schedule.overdue(now))
    }
}
