//! Copying a store to a replica that needs entries which thinning has removed.
//!
//! The replica keeps its log up to its own checkpoint, and gets the records from there to the sender's
//! [`Base`](crate::Base), in *pieces* that become thinned files. It then has what the sender would have
//! after losing its indexes, and rebuilds them likewise. A finished piece outlasts a restart, and any
//! sender can go on after it.

mod excerpt;
mod intake;

pub use excerpt::Excerpt;
pub use intake::{Intake, Progress};
