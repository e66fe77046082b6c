use std::sync::Arc;

use apogee_store::{Position, Slot};
use tokio::sync::SetOnce;

/// The promise of one batch's commit, shared by every request in it. If the store fails, it is
/// never kept, and the server closes the connections instead of answering.
#[derive(Clone, Default)]
pub struct Ticket(Arc<SetOnce<Vec<Position>>>);

impl PartialEq for Ticket {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Ticket {
    pub(super) fn keep(&self, positions: Vec<Position>) {
        self.0.set(positions).expect("a batch is committed once");
    }

    pub fn is_committed(&self) -> bool {
        self.0.initialized()
    }

    pub async fn committed(&self) {
        self.0.wait().await;
    }

    /// Where these records of a committed batch went.
    pub fn positions(&self, slots: &std::ops::Range<Slot>) -> &[Position] {
        &self.0.get().expect("the batch is committed")[slots.start.0 as usize..slots.end.0 as usize]
    }
}
