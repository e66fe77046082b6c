use std::time::Duration;

use apogee_client::{Connection, Filter, Outgoing, Pull};
use apogee_wire::FrameWriter;
use apogee_wire::code::{request, response};
use tempfile::tempdir;
use tokio::io::AsyncWriteExt;

use crate::harness::{Server, apogee, complaint, outcome, outgoing, pull, pulled, read_queue, send, serve};

const LONG: Duration = Duration::from_secs(30);

async fn routed_address(name_server: &str) -> String {
    let route = Connection::open(name_server).await.unwrap().route("TBW102").await.unwrap();
    route.broker_datas[0].broker_addrs[&0].clone()
}

#[tokio::test]
async fn routes_name_the_address_reached_unless_another_is_advertised() {
    let directory = tempdir().unwrap();
    let server = Server::start(directory.path(), &[]);
    assert_eq!(routed_address(&server.name_server).await, server.broker);
    drop(server);
    let server = Server::start(directory.path(), &["--advertise", "localhost:20911"]);
    assert_eq!(routed_address(&server.name_server).await, "localhost:20911");
}

#[tokio::test]
async fn both_broker_ports_take_sends_and_the_name_server_does_not() {
    let directory = tempdir().unwrap();
    let server = Server::start(directory.path(), &[]);
    for (address, offset) in [(&server.broker, Some(0)), (&server.vip, Some(1)), (&server.name_server, None)]
    {
        let sent = send(&mut Connection::open(address).await.unwrap(), outgoing("t", 0), b"m").await;
        assert_eq!(sent.ok().map(|sent| sent.offset), offset);
    }
}

#[test]
fn a_start_that_would_be_unsafe_says_what_to_do() {
    let directory = tempdir().unwrap();
    assert!(complaint(&mut serve(directory.path(), &["--listen", "0.0.0.0"])).contains("--allow-anonymous"));
    let _running = Server::start(directory.path(), &[]);
    assert!(complaint(&mut serve(directory.path(), &[])).contains("in use by another process"));
    std::fs::create_dir(directory.path().join("commitlog")).unwrap();
    assert!(complaint(&mut serve(directory.path(), &[])).contains("holds a RocketMQ store"));
}

#[tokio::test]
async fn a_waiting_pull_ends_with_a_wanted_message_or_with_its_time() {
    let directory = tempdir().unwrap();
    let server = Server::start(directory.path(), &[]);
    let (mut producer, mut consumer) = (server.connect().await, server.connect().await);
    producer.put_topic("t", 2).await.unwrap();

    consumer.pull(1, Pull { wait: LONG, filter: Filter::Tags("wanted"), ..pull(0, 0) });
    consumer.pull(2, Pull { wait: Duration::from_millis(20), ..pull(1, 0) });
    assert_eq!(outcome(&mut consumer).await.0, response::NOTHING_NEW);
    for tag in ["other", "wanted"] {
        let properties = &format!("TAGS\u{1}{tag}");
        send(&mut producer, Outgoing { properties, ..outgoing("t", 0) }, tag.as_bytes()).await.unwrap();
    }
    assert_eq!(pulled(&mut consumer).await, [b"wanted"]);
}

#[tokio::test]
async fn one_way_sends_are_kept_when_the_producer_leaves_at_once() {
    const COUNT: usize = 3000;
    let directory = tempdir().unwrap();
    let server = Server::start(directory.path(), &[]);
    let mut consumer = server.connect().await;
    consumer.put_topic("t", 1).await.unwrap();

    let mut frames = Vec::new();
    for _ in 0..COUNT {
        FrameWriter::one_way(&mut frames, request::SEND).text("topic", "t").body(|out| out.extend([7; 4000]));
    }
    tokio::net::TcpStream::connect(&server.broker).await.unwrap().write_all(&frames).await.unwrap();
    let mut received = 0;
    while received < COUNT {
        consumer.pull(0, Pull { wait: LONG, ..pull(0, received as u64) });
        let more = pulled(&mut consumer).await.len();
        assert!(more > 0, "only {received} arrived");
        received += more;
    }
}

#[tokio::test]
async fn a_consumer_that_stops_reading_holds_up_nobody_and_loses_nothing() {
    let directory = tempdir().unwrap();
    let server = Server::start(directory.path(), &[]);
    let (mut other, mut slow) = (server.connect().await, server.connect().await);
    send(&mut other, outgoing("t", 0), &vec![1; 1 << 20]).await.unwrap();
    (0..64).for_each(|opaque| slow.pull(opaque, pull(0, 0)));
    let mut answers = 0;
    while answers < 64 {
        slow.exchange(|response| response.pulled().map(|pulled| answers += pulled.messages.count()))
            .await
            .unwrap();
        if answers < 4 {
            send(&mut other, outgoing("t", 1), b"m").await.unwrap();
        }
    }
    assert_eq!((answers, read_queue(&mut other, 0).await.len()), (64, 1));
}

#[tokio::test]
async fn a_lookup_pages_through_every_match_before_and_after_a_checkpoint() {
    let directory = tempdir().unwrap();
    let mut expected = Vec::new();
    for _ in 0..2 {
        let mut server = Server::start(directory.path(), &["--flush", "async"]);
        let connection = &mut server.connect().await;
        for number in 0..300 {
            let properties = if number % 3 == 0 { "KEYS\u{1}other" } else { "KEYS\u{1}other 订单" };
            let sent =
                send(connection, Outgoing { properties, ..outgoing("t", number % 4) }, b"m").await.unwrap();
            expected.extend((number % 3 != 0).then_some(sent.position));
        }
        let mut found = Vec::new();
        connection.find_by_key("t", "订单", |message| found.insert(0, message.position)).await.unwrap();
        assert_eq!(found, expected);
        assert!(server.terminate().success());
    }
}

#[test]
fn the_benchmark_runs_and_checks_each_kind_of_workload() {
    let directory = tempdir().unwrap();
    let server = Server::start(directory.path(), &[]);
    let workloads = [
        "send",
        "batch",
        "through",
        "drain",
        "latency",
        "timers",
        "transactions",
        "pop",
        "ordered",
        "tags",
        "sql",
        "lookup",
    ];
    let options = ["--broker", &server.broker, "--messages", "500", "--rounds", "1", "--json"];
    let output = apogee().arg("bench").args(workloads).args(options).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let reports = serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<serde_json::Value>()
        .map(Result::unwrap);
    let clean: Vec<_> =
        reports.filter(|it| it["median"]["failures"] == 0).map(|it| it["workload"].clone()).collect();
    assert_eq!(clean, workloads);
}
