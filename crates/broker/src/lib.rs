//! The broker's rules. This crate knows no protocol, does no I/O and reads no clock.
//!
//! A request is a method of [`Broker`], found in the module of its subject. A method that changes
//! something *stages* records in the open batch and answers at once; its caller must keep that answer
//! from the client until the batch is committed. [`commit`] describes that cycle.

mod assignment;
mod catalog;
pub mod commit;
mod dead_letters;
mod error;
mod filter;
mod findings;
mod groups;
mod holds;
mod leases;
pub mod limits;
mod locks;
mod lookup;
mod members;
mod meter;
pub mod names;
mod offsets;
mod pop;
mod producers;
mod pull;
mod readers;
mod rebuild;
mod resets;
mod retention;
mod retry;
mod reunion;
mod scan;
mod schedule;
mod send;
mod settings;
mod space;
mod timers;
mod topics;
mod transactions;
mod watch;

use std::collections::BTreeMap;
use std::sync::Arc;

use apogee_store::{Millis, Pin, QueueIndex, RecentKeys, Span};

pub use assignment::Assignment;
pub use catalog::{GroupConfig, Permission, Role, StartPolicy, TopicConfig};
pub use dead_letters::{Burial, Cause};
pub use error::{Reason, Refusal, Stop};
pub use filter::Filter;
pub use findings::{Finding, Mistake};
pub use leases::Handle;
pub use lookup::KeySearch;
pub use members::{ConnectionId, Consumer};
pub use meter::Statistics;
pub use pop::{Pop, Popped};
pub use pull::{Found, Pull, Pulled};
pub use rebuild::Losses;
pub use resets::ResetTarget;
pub use retention::{Expiry, Retention};
pub use retry::SendBack;
pub use scan::{Detour, Inquiry, Reading, Verdicts};
pub use schedule::Errand;
pub use send::{Destination, Draft, Sent, Submission};
pub use settings::{DelayLevels, Settings};
pub use space::Thresholds;
pub use topics::Asker;
pub use transactions::Decision;
pub use watch::{Watch, WatchKey};

pub struct Broker {
    settings: Arc<Settings>,

    // Runs ahead of the log: it includes what is staged and not yet committed.
    catalog: catalog::Catalog,
    staging: commit::Staging,

    // Follows the log: it includes only what is committed.
    index: QueueIndex,
    keys: RecentKeys,
    pins: Vec<Pin>,
    unsaved_messages: usize,
    saved_state_bytes: u64,
    holds: holds::Holds,
    transactions: transactions::Transactions,

    // Lost on a restart.
    rebuild: Option<rebuild::Rebuild>,
    started_at: Millis,
    space: space::SpaceState,
    unreported: readers::Unreported,
    alarms: schedule::Alarms,
    members: members::Members,
    producers: producers::Producers,
    findings: BTreeMap<(Arc<str>, Mistake), Finding>,
    watches: watch::Watches,
    meters: meter::Meters,
    reunions: reunion::Reunions,
    events: Vec<Event>,
    /// Until then it decides nothing, and only replays.
    leads: bool,
    stopping: bool,
    route_changes: u64,
}

/// Something that a connected client must be told.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// A waiting pull is worth trying again.
    Wake(Watch),
    /// The group's members or queues changed, so this member should divide the queues again.
    Rebalance { connection: ConnectionId, group: Arc<str> },
    /// Answer the waiting pulls now. A client that is alive will show it by pulling again.
    Probe { connection: ConnectionId },
    /// This producer should be asked to decide the transaction. See [`Broker::count_check`].
    CheckTransaction { connection: ConnectionId, half: Span },
}

impl Event {
    pub fn connection(&self) -> ConnectionId {
        let (Self::Wake(Watch { connection, .. })
        | Self::Rebalance { connection, .. }
        | Self::Probe { connection }
        | Self::CheckTransaction { connection, .. }) = self;
        *connection
    }
}

impl Broker {
    pub fn take_events(&mut self) -> impl Iterator<Item = Event> {
        self.events.drain(..)
    }
}
