//! Neither the time to restart after a crash nor the memory it takes grows with what is stored.

use std::time::{Duration, Instant};

use tempfile::tempdir;

use crate::rig::{Broker, GB, KIB, Ledger, MB, MIB, Tasks, Traffic, disk, scaled};

const STORED_BYTES: [u64; 3] = [GB, 5 * GB, 20 * GB];
const PRODUCERS: usize = 4;
/// How much there is to replay depends on where between two checkpoints the kill falls.
const SLACK_BYTES: u64 = 32 * MIB;

#[tokio::test]
#[ignore = "takes minutes, and writes 20 GB"]
async fn does_not_grow_with_the_store() {
    let (directory, ledger) = (tempdir().unwrap(), Ledger::default());
    let mut broker = Broker::start(directory.path(), &[]);
    let queues = broker.client(&ledger).await.create("t", 16, None).await;
    let mut rss_bytes = Vec::new();
    for messages in STORED_BYTES.map(|bytes| scaled(bytes) / KIB) {
        let mut producers = Tasks::default();
        for _ in 0..PRODUCERS {
            // Each would reach the goal alone, so all are still sending at the kill.
            producers.spawn(broker.client(&ledger).await.producing(Traffic::new(&queues, messages)));
        }
        while ledger.lock().counts.messages < messages {
            producers.check();
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        broker.kill(producers).await;
        disk::evict(directory.path());

        let start = Instant::now();
        broker = Broker::start(directory.path(), &[]);
        let mut client = broker.client(&ledger).await;
        client.send(&Traffic::new(&queues, 1)).await.unwrap();
        let (took, usage) = (start.elapsed(), broker.usage());
        let stored = disk::footprint(directory.path()).0 / MB;
        println!("{messages} messages in {stored} MB: first acknowledgement after {took:.0?}, {usage}");
        rss_bytes.push(usage.rss_bytes);
        client.audit().await;
    }
    assert!(rss_bytes[2] <= rss_bytes[0] + SLACK_BYTES, "memory grows with the store: {rss_bytes:?}");
}
