//! Looking random messages up by key, one at a time.

use std::time::Instant;

use anyhow::ensure;
use apogee_client::Connection;
use hdrhistogram::Histogram;

use super::body::Bodies;
use super::sender::Sent;
use super::{Run, histogram};

pub const LOOKUPS: u64 = 2000;

pub async fn find(run: &Run, mut connection: Connection, sent: &Sent) -> anyhow::Result<Histogram<u64>> {
    let mut latency = histogram();
    for _ in 0..LOOKUPS {
        let receipt = &sent.receipts[fastrand::usize(..sent.receipts.len())];
        let (id, (topic, _)) =
            (receipt.id + u64::from(fastrand::u32(..receipt.count)), run.queue(receipt.queue));
        let (asked_at, mut found) = (Instant::now(), false);
        let check = |message: apogee_wire::message::Message| {
            found |= run.bodies.verify(message.body.bytes()).is_some_and(|(its_id, _)| its_id == id);
        };
        connection.find_by_key(topic, &Bodies::key(id), check).await?;
        latency += asked_at.elapsed().as_micros() as u64;
        ensure!(found, "message {id} was not found by its key");
        run.progress.inc(1);
    }
    Ok(latency)
}
