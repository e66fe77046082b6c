//! Memory stays bounded, and a well-behaved client is served, whatever else is asked of the server.

use std::sync::Arc;
use std::time::{Duration, Instant};

use apogee_client::{Connection, Error, Pull};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::tempdir;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::harness::{outgoing, pull};
use crate::rig::{
    Broker, Client, GB, KIB, Ledger, MB, MIB, Probe, Queue, Tasks, Traffic, disk, eventually, scaled,
};

const CONNECTIONS: u64 = 10_000;
const TOPICS: u64 = 100;
const QUEUES_PER_TOPIC: u32 = 1000;
/// Of each of the three kinds.
const UNRULY_CLIENTS: u64 = 500;
const FLOOD_SECONDS: u64 = 30;
const BACKLOG_BYTES: u64 = 4 * GB;

const PEAK_RSS_BYTES: u64 = 300 * MB;
const BUDGET_MIB: u64 = 256;
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(10);

#[tokio::test]
#[ignore = "opens 10,000 connections"]
async fn many_connections() {
    let (directory, ledger, count) = (tempdir().unwrap(), Ledger::default(), scaled(CONNECTIONS));
    allow_descriptors(count);
    let broker = Broker::start(directory.path(), &[]);
    let mut auditor = broker.client(&ledger).await;
    let one = Traffic::new(&auditor.create("t", 1, None).await, 1);
    let (before, start) = (broker.usage(), Instant::now());
    println!("at the start: {before}");

    let mut clients = Vec::new();
    for _ in 0..count {
        clients.push(broker.client(&ledger).await);
    }
    println!("connected in {:.1?}: {}", start.elapsed(), broker.usage());
    let start = Instant::now();
    let sends = JoinSet::from_iter(clients.into_iter().map(|mut client| {
        let one = one.clone();
        async move { client.send(&one).await.map(|()| client).unwrap() }
    }));
    let clients = sends.join_all().await;
    broker.assert_peak_under(PEAK_RSS_BYTES, &format!("{count} acknowledged in {:.1?}", start.elapsed()));
    assert!(broker.usage().descriptors >= count, "the server closed connections");

    drop(clients);
    // The slack is for files that the store has opened since.
    eventually("the descriptors are closed", async || broker.usage().descriptors <= before.descriptors + 8)
        .await;
    println!("disconnected: {}", broker.usage());
    auditor.audit().await;
}

#[tokio::test]
#[ignore = "takes a minute"]
async fn many_queues() {
    let (directory, ledger) = (tempdir().unwrap(), Ledger::default());
    let broker = Broker::start(directory.path(), &[]);
    let (mut client, mut queues) = (broker.client(&ledger).await, Vec::new());
    for topic in 0..scaled(TOPICS) {
        queues.extend(client.create(format!("topic-{topic}").leak(), QUEUES_PER_TOPIC, None).await);
    }
    for _ in 0..4 {
        visit_every_queue(&broker, &mut client, &queues).await;
    }
    broker.kill(Tasks::default()).await;

    let start = Instant::now();
    let broker = Broker::start(directory.path(), &[]);
    println!("restarted in {:.1?}: {}", start.elapsed(), broker.usage());
    let mut client = broker.client(&ledger).await;
    client.audit().await;
    visit_every_queue(&broker, &mut client, &queues).await;
}

/// Writes, reads and commits in each queue, and waits until a checkpoint has covered that.
async fn visit_every_queue(broker: &Broker, client: &mut Client, queues: &[Queue]) {
    let (start, count) = (Instant::now(), queues.len());
    client.send(&Traffic::new(queues, count as u64)).await.unwrap();
    assert_eq!(client.consume(queues, Duration::ZERO).await.unwrap(), count);
    let done = format!("{count} queues written, read and committed in {:.1?}", start.elapsed());
    sleep(CHECKPOINT_INTERVAL + Duration::from_secs(1)).await;
    broker.assert_peak_under(PEAK_RSS_BYTES, &done);
}

#[tokio::test]
#[ignore = "takes a minute, and writes up to 10 GB"]
async fn unruly_clients() {
    let (directory, ledger, count) = (tempdir().unwrap(), Ledger::default(), scaled(UNRULY_CLIENTS));
    allow_descriptors(3 * count);
    let broker = Broker::start(directory.path(), &["--memory", &format!("{BUDGET_MIB}MiB")]);
    let mut client = broker.client(&ledger).await;
    let (bait, flooded) = (client.create("bait", 1, None).await, client.create("flooded", 16, None).await);
    client.send(&Traffic { body_bytes: || 64 * KIB, ..Traffic::new(&bait, 1024) }).await.unwrap();
    Probe::undisturbed(&broker).await;
    println!("undisturbed: {}", broker.usage());

    let pulls = frames(&broker, |connection| {
        (0..64).for_each(|step| connection.pull(0, Pull { topic: "bait", ..pull(0, step * 16) }))
    })
    .await;
    let large_send = frames(&broker, |connection| {
        connection.send(0, outgoing("bait", 0), |out| out.extend(vec![0; 4 * MIB as usize]))
    })
    .await;
    let duration = Duration::from_secs(scaled(FLOOD_SECONDS));
    let flood = Traffic { duration, ..Traffic::new(&flooded, 20_000) };

    let (probe, start) = (Probe::start(&broker, "disturbed"), Instant::now());
    let (mut stallers, mut flooders) = (Tasks::default(), Tasks::default());
    for _ in 0..count {
        stallers.spawn(stall(broker.address(), pulls.clone(), 0));
        stallers.spawn(stall(broker.address(), large_send.clone(), 64 * KIB as usize));
        flooders.spawn(broker.client(&ledger).await.producing(flood.clone()));
    }
    flooders.finish().await;
    probe.finish();
    println!("{} messages in {:.1?}, none refused", ledger.lock().counts.messages, start.elapsed());
    println!("disturbed by 3 x {count} clients: {}", broker.usage());
    stallers.abandon().await;
    broker.client(&ledger).await.audit().await;
    broker.assert_peak_under(BUDGET_MIB * MIB, "read back");
}

/// The bytes of the requests that `ask` queues.
async fn frames(broker: &Broker, ask: impl FnOnce(&mut Connection)) -> Arc<[u8]> {
    let mut connection = Connection::open(&broker.address()).await.unwrap();
    ask(&mut connection);
    connection.into_parts().1.into()
}

/// Writes `bytes`, the last `trickled` of them one at a time, and never reads.
async fn stall(address: String, bytes: Arc<[u8]>, trickled: usize) -> Result<(), Error> {
    let mut socket = TcpStream::connect(address).await.unwrap();
    let (most, rest) = bytes.split_at(bytes.len() - trickled);
    for piece in [most].into_iter().chain(rest.chunks(1)) {
        socket.write_all(piece).await.map_err(Error::Broken)?;
        sleep(Duration::from_millis(250)).await;
    }
    std::future::pending().await
}

#[tokio::test]
#[ignore = "writes 4 GB"]
async fn backlog_replay() {
    let (directory, ledger, bytes) = (tempdir().unwrap(), Ledger::default(), scaled(BACKLOG_BYTES));
    let broker = Broker::start(directory.path(), &[]);
    let mut client = broker.client(&ledger).await;
    let queues = client.create("backlog", 16, None).await;
    client.send(&Traffic { window: 4096, ..Traffic::new(&queues, bytes / KIB) }).await.unwrap();
    Probe::undisturbed(&broker).await;
    println!("before the replay: {}", broker.usage());

    disk::evict(directory.path());
    let (probe, start) = (Probe::start(&broker, "replaying"), Instant::now());
    client.audit().await;
    let rate = (bytes / MB) as f64 / start.elapsed().as_secs_f64();
    probe.finish();
    broker.assert_peak_under(PEAK_RSS_BYTES, &format!("replayed {} MB at {rate:.0} MB/s", bytes / MB));
}

fn allow_descriptors(connections: u64) {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // The server keeps some back for its files.
    let needed = connections + 256;
    assert!(maximum.is_none_or(|most| most >= needed), "raise `ulimit -Hn` to {needed}");
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
}
