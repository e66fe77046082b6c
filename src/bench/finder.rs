//! Looking random messages up by key, one at a time.

use std::time::{Duration, Instant};

use anyhow::ensure;
use apogee_client::Connection;
use apogee_wire::message::Message;
use hdrhistogram::Histogram;

use super::body::Bodies;
use super::sender::Sent;
use super::{Run, histogram};

pub const LOOKUPS: u64 = 2000;
const INDEX_LAG: Duration = Duration::from_secs(30);

pub async fn find(run: &Run, mut connection: Connection, sent: &Sent) -> anyhow::Result<Histogram<u64>> {
    let mut latency = histogram();
    for _ in 0..LOOKUPS {
        let receipt = &sent.receipts[fastrand::usize(..sent.receipts.len())];
        let (id, (topic, _)) =
            (receipt.id + u64::from(fastrand::u32(..receipt.count)), run.queue(receipt.queue));
        let (asked_at, mut found) = (Instant::now(), false);
        // RocketMQ indexes a message some time after acknowledging it.
        while !found {
            ensure!(asked_at.elapsed() < INDEX_LAG, "message {id} was not found by its key");
            let check = |message: Message| {
                found |= run.bodies.verify(message.body.bytes()).is_some_and(|(its_id, _)| its_id == id)
            };
            connection.find_by_key(topic, &Bodies::key(id), check).await?;
        }
        latency += asked_at.elapsed().as_micros() as u64;
        run.progress.inc(1);
    }
    Ok(latency)
}
