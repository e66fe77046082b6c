//! The memory that connections share.
//!
//! Each has a little of its own, so a modest client never waits for a greedy one. More is taken from a
//! stock: at once if much is spare, and otherwise in turn. While some wait, a client that holds memory
//! and barely moves any bytes is dropped.

use std::pin::Pin;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// What each connection may buffer in each direction without asking.
pub const FREE_BYTES: usize = 8 << 10;
/// Those two buffers, and the connection's own state.
const CONNECTION_BYTES: u64 = 24 << 10;
const MOST_CONNECTIONS: u64 = 100_000;
/// A buffer is in use if this part of it moves between two reviews.
const LEAST_MOVED_PART: usize = 32;
/// The largest buffers of all stocks but the last.
const SIZES: [usize; 2] = [256 << 10, 2 << 20];

pub struct Budget {
    /// One for each connection.
    seats: Stock,
    pub(super) requests: Arc<Buffers>,
    pub(super) answers: Arc<Buffers>,
    pub(super) polls: Stock,
}

impl Budget {
    pub fn new(memory: u64, descriptors: u64) -> Self {
        Self {
            seats: Stock::new((memory / 4 / CONNECTION_BYTES).min(descriptors).clamp(1, MOST_CONNECTIONS)),
            requests: Buffers::new(memory / 8),
            answers: Buffers::new(memory / 8),
            polls: Stock::new(memory / 16),
        }
    }

    /// A connection keeps it for as long as it is open.
    pub fn seat(&self) -> Option<impl Send + use<>> {
        self.seats.try_take(1)
    }
}

pub(super) struct Stock {
    semaphore: Arc<Semaphore>,
    size: usize,
}

pub(super) struct Permit(OwnedSemaphorePermit);

pub(super) type Turn = Pin<Box<dyn Future<Output = Permit> + Send + Sync>>;

impl Permit {
    /// Whether others are waiting for the stock that this came from.
    pub fn is_wanted(&self) -> bool {
        self.0.semaphore().available_permits() == 0
    }
}

impl Stock {
    fn new(size: u64) -> Self {
        Self { semaphore: Arc::new(Semaphore::new(size as usize)), size: size as usize }
    }

    pub fn try_take(&self, amount: usize) -> Option<Permit> {
        self.semaphore.clone().try_acquire_many_owned(amount.min(self.size) as u32).ok().map(Permit)
    }

    /// Whether taking this would leave half for those who cannot do without.
    pub fn has_spare(&self, amount: usize) -> bool {
        self.semaphore.available_permits() >= self.size / 2 + amount
    }

    pub fn try_take_spare(&self, amount: usize) -> Option<Permit> {
        self.has_spare(amount).then(|| self.try_take(amount))?
    }

    /// First come, first served.
    pub fn take(&self, amount: usize) -> Turn {
        let turn = self.semaphore.clone().acquire_many_owned(amount.min(self.size) as u32);
        Box::pin(async { Permit(turn.await.expect("a stock is never closed")) })
    }
}

/// A stock for each size of buffer, so that small ones do not queue behind large ones.
pub(super) struct Buffers([Stock; 3]);

impl Buffers {
    fn new(bytes: u64) -> Arc<Self> {
        Arc::new(Self([bytes / 4, bytes / 4, bytes / 2].map(Stock::new)))
    }

    pub fn stock(&self, bytes: usize) -> &Stock {
        &self.0[SIZES.partition_point(|&most| most < bytes)]
    }

    /// How long an answer may be, if it can be cut to fit. Those who can do with less then never queue,
    /// and a client that stops reading holds little.
    pub fn spare_bytes(&self) -> usize {
        let spare = SIZES.into_iter().rfind(|&bytes| self.stock(bytes).has_spare(bytes));
        spare.unwrap_or(FREE_BYTES) / 2
    }
}

/// How big one of a connection's buffers may be, and whether it earns that.
pub(super) struct Allowance {
    pub buffers: Arc<Buffers>,
    shared: Option<(usize, Permit)>,
    /// Since the last review.
    moved: usize,
}

impl Allowance {
    pub fn new(buffers: Arc<Buffers>) -> Self {
        Self { buffers, shared: None, moved: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.shared.as_ref().map_or(FREE_BYTES, |(bytes, _)| *bytes)
    }

    /// Grows to at least `bytes` if that much is spare.
    #[inline]
    pub fn try_reach(&mut self, bytes: usize) -> bool {
        bytes <= self.bytes() || {
            let bytes = bytes.next_power_of_two();
            self.buffers.stock(bytes).try_take_spare(bytes).map(|permit| self.set(bytes, permit)).is_some()
        }
    }

    pub fn set(&mut self, bytes: usize, permit: Permit) {
        self.shared = Some((bytes, permit));
    }

    pub fn give_back(&mut self) {
        self.shared = None;
    }

    pub fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    pub fn is_wanted(&self) -> bool {
        self.shared.as_ref().is_some_and(|(_, permit)| permit.is_wanted())
    }

    pub fn note_moved(&mut self, bytes: usize) {
        self.moved += bytes;
    }

    pub fn is_idle(&self) -> bool {
        self.moved < self.bytes()
    }

    /// Says whether too little has moved, since the last review, for a buffer that holds `bytes`.
    pub fn review(&mut self, bytes: usize) -> bool {
        std::mem::take(&mut self.moved) < bytes / LEAST_MOVED_PART
    }
}
