//! Bytes that a client has sent and that are not handled yet.

use std::io;
use std::sync::Arc;

use apogee_wire::Frame;
use tokio::io::AsyncReadExt;
use tokio::net::tcp::ReadHalf;

use super::budget::{Allowance, Buffers, FREE_BYTES, Turn};

/// The buffer starts small, and doubles up to this while reads fill it.
const USUAL_BYTES: usize = 256 << 10;
const FIRST_BYTES: usize = FREE_BYTES / 4;

pub struct Inbox {
    /// Its capacity is within the allowance.
    pub bytes: Vec<u8>,
    allowance: Allowance,
    was_filled: bool,
    /// The buffer is as long as one frame, and goes with it. So nobody waits for a stock while holding
    /// more than its spare part, and waiting cannot deadlock.
    is_for_one_frame: bool,
    turn: Option<Turn>,
}

impl Inbox {
    pub(super) fn new(buffers: Arc<Buffers>) -> Self {
        let (was_filled, is_for_one_frame, turn) = Default::default();
        let (bytes, allowance) = (Vec::with_capacity(FIRST_BYTES), Allowance::new(buffers));
        Self { bytes, allowance, was_filled, is_for_one_frame, turn }
    }

    /// Gives `false` at the end of the stream. The buffer must hold no whole frame. Dropping the future
    /// loses nothing.
    pub async fn read(&mut self, reader: &mut ReadHalf<'_>) -> io::Result<bool> {
        if self.bytes.is_empty() && self.is_for_one_frame {
            self.shrink();
        }
        let doubled = 2 * self.bytes.capacity();
        if std::mem::take(&mut self.was_filled)
            && doubled <= USUAL_BYTES
            && !self.is_for_one_frame
            && self.allowance.try_reach(doubled)
        {
            self.bytes.reserve_exact(doubled - self.bytes.len());
        }
        if self.bytes.len() == self.bytes.capacity() {
            let frame = Frame::claimed_bytes(&self.bytes).expect("the buffer is full");
            if frame > self.allowance.bytes() {
                let permit =
                    self.turn.get_or_insert_with(|| self.allowance.buffers.stock(frame).take(frame)).await;
                self.allowance.set(frame, permit);
                // Its time to show progress begins now.
                self.allowance.note_moved(frame);
                (self.turn, self.is_for_one_frame) = (None, true);
            }
            self.bytes.reserve_exact(frame - self.bytes.len());
        }
        let count = reader.read_buf(&mut self.bytes).await?;
        self.allowance.note_moved(count);
        self.was_filled = self.bytes.len() == self.bytes.capacity();
        Ok(count > 0)
    }

    /// As [`Self::read`], for bytes that are passed on as they come and so need no shared memory.
    pub async fn read_piece(&mut self, reader: &mut ReadHalf<'_>) -> io::Result<bool> {
        self.leave_queue();
        self.shrink();
        self.bytes.reserve_exact(FREE_BYTES - self.bytes.len());
        Ok(reader.read_buf(&mut self.bytes).await? > 0)
    }

    /// Takes in what has already arrived. One-way sends among it are owed a place, though not an answer.
    pub fn read_last(&mut self, reader: &ReadHalf<'_>) {
        self.bytes.reserve(USUAL_BYTES);
        let _ = reader.try_read_buf(&mut self.bytes);
    }

    pub fn holds_memory(&self) -> bool {
        self.allowance.is_shared()
    }

    /// Memory that came while nothing reads would be kept from everyone.
    pub fn leave_queue(&mut self) {
        self.turn = None;
    }

    pub fn awaits_memory(&self) -> bool {
        self.turn.is_some()
    }

    /// Gives back memory that has lain idle, and says whether the client holds up others by trickling.
    pub fn review(&mut self) -> bool {
        if self.bytes.len() < FREE_BYTES
            && self.turn.is_none()
            && (self.allowance.is_idle() || self.is_for_one_frame)
        {
            self.shrink();
        }
        self.allowance.review(self.allowance.bytes()) && self.allowance.is_wanted()
    }

    fn shrink(&mut self) {
        self.bytes.shrink_to(FREE_BYTES);
        self.allowance.give_back();
        self.is_for_one_frame = false;
    }
}
