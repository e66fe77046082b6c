//! What the trials share. A [`Client`] writes all that it is told into a [`Ledger`], which panics at
//! the first contradiction, and [`Client::audit`] compares that ledger with what the [`Broker`] has.

mod audit;
mod body;
mod broker;
mod client;
mod consumer;
pub mod disk;
mod ledger;
pub mod medley;
mod probe;
mod producer;
mod tasks;

use std::time::Duration;

pub use broker::Broker;
pub use client::{Client, GROUP};
pub use ledger::{Kind, Ledger, Queue};
pub use probe::Probe;
pub use producer::Traffic;
pub use tasks::Tasks;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const MB: u64 = 1_000_000;
pub const GB: u64 = 1_000_000_000;

/// Far beyond any honest wait for one answer. It only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(120);

/// `full` times `TRIAL_SCALE`, and at least 1.
pub fn scaled(full: u64) -> u64 {
    let scale =
        std::env::var("TRIAL_SCALE").map_or(1.0, |text| text.parse().expect("TRIAL_SCALE is a number"));
    ((full as f64 * scale).round() as u64).max(1)
}

pub async fn patiently<T>(answer: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, answer).await.expect("the server does not answer")
}

/// Asks until `is_done` says yes, for up to 60 s.
pub async fn eventually(what: &str, mut is_done: impl AsyncFnMut() -> bool) {
    let asking = async {
        while !is_done().await {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let outcome = tokio::time::timeout(Duration::from_secs(60), asking).await;
    assert!(outcome.is_ok(), "waited 60 s in vain until {what}");
}
