//! What the broker, or another connection, has for one connection.

use std::collections::BTreeSet;
use std::sync::Arc;

use apogee_broker::Event;
use apogee_store::Span;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

/// Each part is bounded by what it is about: waiting pulls, groups, open transactions, and requests
/// that other connections are waiting on.
#[derive(Default)]
pub struct Mail {
    pub woken: Vec<u64>,
    pub probed: bool,
    pub rebalances: BTreeSet<Arc<str>>,
    pub checks: BTreeSet<Span>,
    pub relays: Vec<Relay>,
}

/// A request to pass on to the client.
pub struct Relay {
    pub write: WriteRequest,
    /// Told whether the client accepted it.
    pub answered: oneshot::Sender<bool>,
}

/// Appends the request, under the id that its connection chooses.
pub type WriteRequest = Box<dyn FnOnce(&mut Vec<u8>, i32) + Send>;

#[derive(Default)]
pub struct Mailbox {
    mail: Mutex<Mail>,
    posted: Notify,
}

impl Mailbox {
    pub(super) fn post(&self, event: Event) {
        match event {
            Event::Wake(watch) => self.mail.lock().woken.push(watch.token),
            Event::Probe { .. } => self.mail.lock().probed = true,
            Event::Rebalance { group, .. } => drop(self.mail.lock().rebalances.insert(group)),
            Event::CheckTransaction { half, .. } => drop(self.mail.lock().checks.insert(half)),
        }
        self.posted.notify_one();
    }

    pub fn relay(&self, write: WriteRequest) -> oneshot::Receiver<bool> {
        let (answered, answer) = oneshot::channel();
        let relays = &mut self.mail.lock().relays;
        relays.retain(|relay| !relay.answered.is_closed());
        relays.push(Relay { write, answered });
        self.posted.notify_one();
        answer
    }

    /// Dropping the future loses nothing.
    pub async fn receive(&self) -> Mail {
        self.posted.notified().await;
        std::mem::take(&mut self.mail.lock())
    }
}
