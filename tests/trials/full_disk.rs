//! A full disk refuses sends and nothing else, loses nothing, and needs no restart once there is room.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use apogee_client::{Error, Pull};
use apogee_wire::code::response;

use crate::harness::pull;
use crate::rig::disk::Volume;
use crate::rig::{Broker, Client, GROUP, KIB, Ledger, MIB, Queue, Tasks, Traffic, eventually, patiently};

/// Not scaled: it is small already, and the server needs some room to work in.
const DISK_BYTES: u64 = 256 * MIB;
/// More messages than fit.
const TOO_MANY: u64 = 2 * DISK_BYTES / KIB;
const BIG_TOPIC: &str = "hoard";

#[tokio::test]
#[ignore = "mounts an image as root"]
async fn by_sends_on_ext4() {
    filled_by_sends(&Volume::ext4(DISK_BYTES)).await;
}

#[tokio::test]
#[ignore = "mounts a tmpfs as root"]
async fn by_sends_on_tmpfs() {
    filled_by_sends(&Volume::tmpfs(DISK_BYTES)).await;
}

#[tokio::test]
#[ignore = "mounts an image as root"]
async fn by_a_neighbour_on_ext4() {
    filled_by_a_neighbour(&Volume::ext4(DISK_BYTES)).await;
}

#[tokio::test]
#[ignore = "mounts a tmpfs as root"]
async fn by_a_neighbour_on_tmpfs() {
    filled_by_a_neighbour(&Volume::tmpfs(DISK_BYTES)).await;
}

async fn filled_by_sends(volume: &Volume) {
    let broker = Broker::start(&volume.data_dir(), &[]);
    let mut client = broker.client(&Ledger::default()).await;
    let (big, small) = (client.create(BIG_TOPIC, 4, None).await, client.create("modest", 1, None).await);
    client.send(&Traffic::new(&small, 100)).await.unwrap();
    send_until_refused(&mut client, Traffic::new(&big, TOO_MANY), volume).await;

    consume_some(&mut client, &big).await;
    send_back_some(&mut client, big[0]).await;
    client.audit_all().await;

    client.delete(BIG_TOPIC).await;
    await_room(&mut client, &small).await;
}

async fn filled_by_a_neighbour(volume: &Volume) {
    let (ledger, filler) = (Ledger::default(), volume.root().join("filler"));
    let broker = Broker::start(&volume.data_dir(), &[]);
    let mut client = broker.client(&ledger).await;
    let queues = client.create(BIG_TOPIC, 4, None).await;
    client.send(&Traffic::new(&queues, 20_000)).await.unwrap();

    let filling = tokio::task::spawn_blocking({
        let filler = filler.clone();
        move || fill(&filler)
    });
    // Paced, so that it is the neighbour who takes the room.
    let traffic = Traffic { per_second: 10_000.0, ..Traffic::new(&queues, TOO_MANY) };
    send_until_refused(&mut client, traffic.clone(), volume).await;
    // The server may refuse before the last byte is gone, and must be asked at that moment too.
    while !filling.is_finished() {
        refusal(client.send(&Traffic { count: 10, ..traffic.clone() }).await);
    }
    println!("the neighbour wrote {} bytes", filling.await.unwrap());
    refusal(client.send(&Traffic::new(&queues, 1000)).await);
    consume_some(&mut client, &queues).await;

    // Every send has had its answer, so the audit allows the acknowledged messages and no others.
    broker.kill(Tasks::default()).await;
    println!("restarting with {} KiB free", volume.free_bytes() / KIB);
    let broker = Broker::start(&volume.data_dir(), &[]);
    let mut client = broker.client(&ledger).await;
    client.audit_all().await;
    consume_some(&mut client, &queues).await;

    fs::remove_file(filler).unwrap();
    await_room(&mut client, &queues).await;
    client.audit_pops(queues[0]).await;
}

/// Writes until not one more byte fits, and says how many did.
fn fill(path: &Path) -> u64 {
    let (mut file, mut chunk) = (File::create(path).unwrap(), vec![1; MIB as usize]);
    while !chunk.is_empty() {
        if let Err(error) = file.write_all(&chunk) {
            assert_eq!(error.kind(), ErrorKind::StorageFull);
            chunk.truncate(chunk.len() / 2);
        }
    }
    file.metadata().unwrap().len()
}

/// The remark of a refusal for a full disk, or nothing for success. Any other outcome fails the trial.
fn refusal(outcome: Result<(), Error>) -> Option<String> {
    match outcome.err()? {
        Error::Refused { code: response::UNAVAILABLE, remark } if remark.contains("disk is full") => {
            Some(remark)
        }
        error => panic!("a send was neither acknowledged nor refused for a full disk: {error}"),
    }
}

async fn send_until_refused(client: &mut Client, traffic: Traffic, volume: &Volume) {
    let remark = refusal(client.send(&traffic).await).expect("more was acknowledged than the disk holds");
    let (messages, free) = (client.ledger.lock().counts.messages, volume.free_bytes() / KIB);
    println!("refused after {messages} messages, with {free} KiB free: {remark}");
    assert!(remark.contains(BIG_TOPIC), "the refusal does not name the topic that holds the space");
}

async fn consume_some(client: &mut Client, queues: &[Queue]) {
    for _ in 0..5 {
        assert_eq!(client.consume(queues, Duration::ZERO).await.unwrap(), queues.len());
        assert!(client.pop(queues[0], Duration::ZERO).await.unwrap() > 0);
    }
}

async fn send_back_some(client: &mut Client, Queue { topic, id }: Queue) {
    client.connection.pull(0, Pull { topic, max_messages: 10, ..pull(id, 0) });
    let answer = client.connection.response(|it| it.pulled()?.messages.map(|it| Ok(it?.position)).collect());
    let positions: Vec<_> = patiently(answer).await.unwrap();
    assert!(!positions.is_empty());
    let sending = client.for_each(
        &positions,
        |connection, opaque, position| connection.send_back(opaque, GROUP, position),
        |_, _, response| response.check(),
    );
    sending.await.unwrap();
}

async fn await_room(client: &mut Client, queues: &[Queue]) {
    let (start, one) = (Instant::now(), Traffic::new(queues, 1));
    eventually("sends resume", async || refusal(client.send(&one).await).is_none()).await;
    println!("sends resumed after {:.1?}", start.elapsed());
    client.send(&Traffic::new(queues, 10_000)).await.unwrap();
    client.audit_all().await;
}
