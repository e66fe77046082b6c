//! Answers on their way out. None leaves before the batch that it depends on is committed.

use std::collections::VecDeque;
use std::net::SocketAddrV4;
use std::sync::Arc;

use apogee_broker::Settings;

use super::budget::{Allowance, Buffers, FREE_BYTES, Permit};
use super::send::Acknowledgement;
use crate::engine::Ticket;

/// With this much unsent, a connection's requests wait.
const UNSENT_BYTES: usize = 512 << 10;
/// About what the answer to a send will come to.
const ACKNOWLEDGEMENT_BYTES: usize = 256;

pub struct Outbox {
    ready: Vec<u8>,
    /// How much of `ready` the socket has taken.
    sent: usize,
    /// Oldest batch first.
    waiting: VecDeque<Waiting>,
    allowance: Allowance,
    /// For the answers in `ready` that the allowance had no room for.
    permits: Vec<Permit>,
    store_host: SocketAddrV4,
    settings: Arc<Settings>,
}

struct Waiting {
    ticket: Ticket,
    acknowledgements: Vec<Acknowledgement>,
    frames: Vec<u8>,
    permits: Vec<Permit>,
}

impl Outbox {
    pub fn new(buffers: Arc<Buffers>, store_host: SocketAddrV4, settings: Arc<Settings>) -> Self {
        let (ready, sent, waiting, permits) = Default::default();
        Self { ready, sent, waiting, allowance: Allowance::new(buffers), permits, store_host, settings }
    }

    fn size(&self) -> usize {
        let size =
            |waiting: &Waiting| waiting.frames.len() + waiting.acknowledgements.len() * ACKNOWLEDGEMENT_BYTES;
        self.ready.len() + self.waiting.iter().map(size).sum::<usize>()
    }

    pub fn has_room(&mut self) -> bool {
        self.size() < UNSENT_BYTES && self.make_room(1)
    }

    /// Whether `bytes` more may be written now. If not, they need a permit of their own.
    pub fn make_room(&mut self, bytes: usize) -> bool {
        self.allowance.try_reach(self.size() + bytes)
    }

    /// Keeps `permit` until what is written next, after `ticket`, is sent.
    pub fn cover(&mut self, ticket: Option<&Ticket>, permit: Option<Permit>) {
        match ticket {
            Some(ticket) => self.waiting_for(ticket).permits.extend(permit),
            None => self.permits.extend(permit),
        }
    }

    pub fn holds_memory(&self) -> bool {
        self.allowance.is_shared() || !self.permits.is_empty()
    }

    /// Gives back memory that has lain idle, and says whether the client holds up others by not reading.
    pub fn review(&mut self) -> bool {
        if self.allowance.is_idle() && self.is_empty() {
            self.shrink();
        }
        let is_slow = self.allowance.review(self.ready.len()) && self.unsent().len() > FREE_BYTES;
        is_slow && (self.allowance.is_wanted() || self.permits.iter().any(Permit::is_wanted))
    }

    fn shrink(&mut self) {
        self.ready.shrink_to(FREE_BYTES);
        self.allowance.give_back();
    }

    pub fn awaits_commit(&self) -> bool {
        !self.waiting.is_empty()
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
                permits: Vec::new(),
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
            self.permits.extend(done.permits);
        }
    }

    pub fn unsent(&self) -> &[u8] {
        &self.ready[self.sent..]
    }

    pub fn sent(&mut self, count: usize) {
        self.sent += count;
        self.allowance.note_moved(count);
        if self.sent == self.ready.len() {
            self.sent = 0;
            self.ready.clear();
            self.ready.shrink_to(self.allowance.bytes());
            self.permits.clear();
            if self.allowance.bytes() > 4 * UNSENT_BYTES && self.waiting.is_empty() {
                self.shrink();
            }
        }
    }
}
