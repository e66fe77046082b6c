//! Under a steady load with retention, memory, descriptors and the disk all level off.

use std::time::{Duration, Instant};

use apogee_client::Error;
use tempfile::tempdir;
use tokio::time::{interval, timeout};

use crate::rig::{Broker, Client, Kind, Ledger, MB, MIB, Queue, Tasks, Traffic, disk, eventually, scaled};

/// The disk levels off only after the longest age, so a scale under about 0.6 fails on it.
const SAMPLES: u64 = 180;
const SAMPLE_SECONDS: u64 = 10;
/// Each with its attributes and its messages per second.
const TOPICS: [(&str, Option<&str>, u64); 3] = [
    ("ordinary", None, 9900),
    ("capped", Some("+retention.bytes=200MiB"), 9900),
    ("slow", Some("+retention.time=5m"), 200),
];
const TIMERS_PER_SECOND: u64 = 100;
const VISITS_PER_SECOND: u64 = 10;
/// What is sampled, each with its slack. Retention frees whole files.
const GAUGES: [(&str, u64); 4] = [("RSS", 0), ("descriptors", 0), ("bytes on disk", 256 * MIB), ("files", 1)];

#[tokio::test]
#[ignore = "takes 30 minutes"]
async fn levels_off() {
    let (directory, ledger, count) = (tempdir().unwrap(), Ledger::default(), scaled(SAMPLES).max(3));
    let broker = Broker::start(directory.path(), &["--retention", "60s"]);
    let (mut producers, mut consumers) = start_clients(&broker, &ledger, count * SAMPLE_SECONDS).await;

    let (start, mut samples) = (Instant::now(), Vec::new());
    let mut clock = interval(Duration::from_secs(SAMPLE_SECONDS));
    clock.tick().await;
    for seconds in (1..=count).map(|sample| sample * SAMPLE_SECONDS) {
        clock.tick().await;
        producers.check();
        consumers.check();
        let (usage, (bytes, files)) = (broker.usage(), disk::footprint(directory.path()));
        samples.push([usage.rss_bytes, usage.descriptors, bytes, files]);
        if seconds % 60 == 0 {
            let (minutes, messages) = (seconds / 60, ledger.lock().counts.messages);
            println!("{minutes:2} min: {messages} messages, {usage}, {} MB in {files} files", bytes / MB);
        }
    }
    producers.finish().await;
    let rate = ledger.lock().counts.messages as f64 / start.elapsed().as_secs_f64();
    eventually("the consumers have every message", async || {
        consumers.check();
        let books = ledger.lock();
        books.owed.is_empty() && books.queues.values().all(|account| account.committed == account.end())
    })
    .await;
    println!("all consumed, at {rate:.0} messages/s: {:?}", ledger.lock().counts);
    assert_level(&samples);
}

/// The producers, which end after `seconds`, and the consumers.
async fn start_clients(broker: &Broker, ledger: &Ledger, seconds: u64) -> (Tasks, Tasks) {
    let (mut producers, mut consumers) = (Tasks::default(), Tasks::default());
    for (topic, attributes, per_second) in TOPICS {
        let mut client = broker.client(ledger).await;
        let queues = client.create(topic, 4, attributes).await;
        producers.spawn(client.producing(Traffic::paced(&queues, per_second, seconds)));
        for &queue in &queues {
            consumers.spawn(broker.client(ledger).await.consuming(queue));
        }
        if attributes.is_none() {
            let timers = Traffic { kind: Kind::Timer, ..Traffic::paced(&queues, TIMERS_PER_SECOND, seconds) };
            producers.spawn(broker.client(ledger).await.producing(timers));
            producers.spawn(come_and_go(broker.address(), ledger.clone(), queues[0], seconds));
        }
    }
    (producers, consumers)
}

/// Each visitor sends a message, and leaves while a pull of its own is waiting.
async fn come_and_go(address: String, ledger: Ledger, queue: Queue, seconds: u64) -> Result<(), Error> {
    let idle = Client::open(&address, &ledger).await?.create("idle", 1, None).await[0];
    let mut clock = interval(Duration::from_secs(1) / VISITS_PER_SECOND as u32);
    for _ in 0..seconds * VISITS_PER_SECOND {
        clock.tick().await;
        let mut visitor = Client::open(&address, &ledger).await?;
        visitor.send(&Traffic::paced(&[queue], 1, 1)).await?;
        let stay = Duration::from_millis(20);
        if let Ok(pulled) = timeout(stay, visitor.pull(&[(idle, 0)], Duration::from_secs(30))).await {
            pulled?;
        }
    }
    Ok(())
}

/// The first third is for warming up.
fn assert_level(samples: &[[u64; GAUGES.len()]]) {
    let third = samples.len() / 3;
    let mut growing = Vec::new();
    for (gauge, (name, slack)) in GAUGES.into_iter().enumerate() {
        let [middle, last] = [&samples[third..2 * third], &samples[2 * third..]]
            .map(|samples| samples.iter().map(|sample| sample[gauge]).max().unwrap());
        println!("{name}: at most {middle} in the middle third, and {last} in the last");
        growing.extend((last > middle + middle / 5 + slack).then_some(name));
    }
    assert!(growing.is_empty(), "still growing: {growing:?}");
}
