//! Answers on their way out. None leaves before the batch that it depends on is committed.

use std::collections::VecDeque;
use std::net::SocketAddrV4;
use std::sync::Arc;

use apogee_broker::Settings;

use super::send::Acknowledgement;
use crate::engine::Ticket;

/// With this much unsent, a connection's requests wait.
const UNSENT_BYTES: usize = 512 << 10;
/// Likewise with this many sends waiting for the disk.
const UNCOMMITTED_SENDS: usize = 16_384;

pub struct Outbox {
    ready: Vec<u8>,
    /// How much of `ready` the socket has taken.
    sent: usize,
    /// Oldest batch first.
    waiting: VecDeque<Waiting>,
    store_host: SocketAddrV4,
    settings: Arc<Settings>,
}

struct Waiting {
    ticket: Ticket,
    acknowledgements: Vec<Acknowledgement>,
    frames: Vec<u8>,
}

impl Outbox {
    pub fn new(store_host: SocketAddrV4, settings: Arc<Settings>) -> Self {
        Self { ready: Vec::new(), sent: 0, waiting: VecDeque::new(), store_host, settings }
    }

    pub fn has_room(&self) -> bool {
        let (bytes, sends) = self.waiting.iter().fold((self.ready.len(), 0), |(bytes, sends), waiting| {
            (bytes + waiting.frames.len(), sends + waiting.acknowledgements.len())
        });
        bytes < UNSENT_BYTES && sends < UNCOMMITTED_SENDS
    }

    pub fn is_empty(&self) -> bool {
        self.ready.is_empty() && self.waiting.is_empty()
    }

    /// Where to write a frame that depends on nothing uncommitted.
    pub fn ready(&mut self) -> &mut Vec<u8> {
        &mut self.ready
    }

    /// Where to write a frame that must wait for `ticket`, which is the newest there is.
    pub fn after(&mut self, ticket: Option<&Ticket>) -> &mut Vec<u8> {
        match ticket {
            Some(ticket) => &mut self.waiting_for(ticket).frames,
            None => &mut self.ready,
        }
    }

    pub fn acknowledge(&mut self, ticket: &Ticket, acknowledgement: Acknowledgement) {
        self.waiting_for(ticket).acknowledgements.push(acknowledgement);
    }

    fn waiting_for(&mut self, ticket: &Ticket) -> &mut Waiting {
        if self.waiting.back().is_none_or(|waiting| waiting.ticket != *ticket) {
            self.waiting.push_back(Waiting {
                ticket: ticket.clone(),
                acknowledgements: Vec::new(),
                frames: Vec::new(),
            });
        }
        self.waiting.back_mut().expect("just pushed")
    }

    pub fn next_ticket(&self) -> Option<&Ticket> {
        self.waiting.front().map(|waiting| &waiting.ticket)
    }

    /// Makes ready all whose batch is committed.
    pub fn release(&mut self) {
        while let Some(done) = self.waiting.pop_front_if(|waiting| waiting.ticket.is_committed()) {
            for acknowledgement in &done.acknowledgements {
                acknowledgement.write(&mut self.ready, &done.ticket, self.store_host, &self.settings);
            }
            self.ready.extend_from_slice(&done.frames);
        }
    }

    pub fn unsent(&self) -> &[u8] {
        &self.ready[self.sent..]
    }

    pub fn sent(&mut self, count: usize) {
        self.sent += count;
        if self.sent == self.ready.len() {
            self.sent = 0;
            self.ready.clear();
            self.ready.shrink_to(4 * UNSENT_BYTES);
        }
    }
}
