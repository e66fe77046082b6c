//! The broker's events for one connection.

use std::collections::BTreeSet;
use std::sync::Arc;

use apogee_broker::Event;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// Bounded by what the connection itself holds: a wake for each waiting pull, a notice for each group.
#[derive(Default)]
pub struct Mail {
    pub woken: Vec<u64>,
    pub rebalances: BTreeSet<Arc<str>>,
}

#[derive(Default)]
pub struct Mailbox {
    mail: Mutex<Mail>,
    posted: Notify,
}

impl Mailbox {
    pub(super) fn post(&self, event: Event) {
        match event {
            Event::Wake(watch) => self.mail.lock().woken.push(watch.token),
            Event::Rebalance { group, .. } => drop(self.mail.lock().rebalances.insert(group)),
        }
        self.posted.notify_one();
    }

    /// Dropping the future loses nothing.
    pub async fn receive(&self) -> Mail {
        self.posted.notified().await;
        std::mem::take(&mut self.mail.lock())
    }
}
