//! A connection's turn to stage sends. When more arrive than the disk takes, senders queue here, their
//! sockets go unread, and TCP slows them down.

use std::pin::Pin;

use tokio::sync::{AcquireError, OwnedSemaphorePermit};

use super::budget::FREE_BYTES;
use crate::engine::Engine;

#[derive(Default)]
pub enum Admission {
    #[default]
    Unasked,
    Waiting(Pin<Box<dyn Future<Output = Result<OwnedSemaphorePermit, AcquireError>> + Send + Sync>>),
    Granted(Option<OwnedSemaphorePermit>),
}

impl Admission {
    /// Whether sends of up to `bytes` in all may be staged now. If not, wait for [`Self::turn`].
    #[inline]
    pub fn admits(&mut self, engine: &Engine, bytes: usize, has_sends_in_flight: bool) -> bool {
        if let Self::Unasked = self {
            let (admission, bytes) =
                (|| engine.admission.clone(), (bytes as u64).min(engine.sizes.in_flight) as u32);
            // One who sends little, and waits for the answer, does not queue behind a flood.
            *self = if bytes as usize <= FREE_BYTES && !has_sends_in_flight {
                Self::Granted(None)
            } else {
                match admission().try_acquire_many_owned(bytes) {
                    Ok(permit) => Self::Granted(Some(permit)),
                    // A refusal need not wait.
                    Err(_) if engine.lock().disk_is_full() => Self::Granted(None),
                    Err(_) => Self::Waiting(Box::pin(admission().acquire_many_owned(bytes))),
                }
            };
        }
        !self.is_waiting()
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self, Self::Waiting(_))
    }

    /// Never ends, unless it is waiting. Dropping the future loses nothing.
    pub async fn turn(&mut self) {
        let Self::Waiting(turn) = self else { return std::future::pending().await };
        *self = Self::Granted(turn.await.ok());
    }

    pub fn take_permit(&mut self) -> Option<OwnedSemaphorePermit> {
        if let Self::Granted(permit) = self { permit.take() } else { None }
    }

    /// A turn that is not used at once is lost, or a stalled client could keep it from everyone.
    pub fn end_turn(&mut self) {
        if !self.is_waiting() {
            *self = Self::Unasked;
        }
    }
}
