//! Setting up and changing a cluster. What clients see of one is in `interop/`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use apogee_client::Connection;
use tempfile::{TempDir, tempdir};

use crate::harness::{Server, apogee, complaint, outcome, outgoing, pull, read_queue, send, serve};

struct Cluster {
    home: TempDir,
    /// For peers, by node id less one.
    addresses: Vec<String>,
    nodes: BTreeMap<usize, Server>,
}

/// It catches a hang, and says nothing about speed.
fn eventually(what: &str, mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < Duration::from_secs(90), "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

impl Cluster {
    /// With room for four nodes, of which none is running.
    fn new() -> Self {
        // Other tests take ports on 127.0.0.1 as soon as they are free.
        let host = format!("127.{}.{}.1", fastrand::u8(1..), fastrand::u8(..));
        let listeners = [(); 4].map(|()| TcpListener::bind((&*host, 0)).unwrap());
        let addresses = listeners.iter().map(|it| it.local_addr().unwrap().to_string()).collect();
        Self { home: tempdir().unwrap(), addresses, nodes: BTreeMap::new() }
    }

    fn of_three() -> Self {
        let mut cluster = Self::new();
        (1..=3).for_each(|id| cluster.start(id, &[1, 2, 3], &[]));
        cluster.await_roles(&["leader", "follower", "follower"]);
        cluster
    }

    fn data(&self, id: usize) -> PathBuf {
        self.home.path().join(id.to_string())
    }

    fn log(&self, id: usize) -> String {
        fs::read_to_string(self.data(id).with_extension("log")).unwrap()
    }

    fn command(&self, id: usize, peers: &[usize], options: &[&str]) -> Command {
        let peers =
            Vec::from_iter(peers.iter().map(|&id| format!("{id}={}", self.addresses[id - 1]))).join(",");
        let mut command = serve(&self.data(id), options);
        command.args(["--node-id", &id.to_string(), "--peers", &peers]);
        command
    }

    fn start(&mut self, id: usize, peers: &[usize], options: &[&str]) {
        let log = File::create(self.data(id).with_extension("log")).unwrap();
        self.nodes.insert(id, Server::spawn(self.command(id, peers, options).stderr(log)));
    }

    /// `apogee cluster`, asking the first node that is running.
    fn admin(&self, arguments: &[&str]) -> Command {
        let mut command = apogee();
        command
            .arg("cluster")
            .args(arguments)
            .args(["--peer", &self.addresses[self.nodes.keys().next().unwrap() - 1]]);
        command
    }

    fn roles(&self, arguments: &[&str]) -> Vec<String> {
        let output = self.admin(arguments).arg("--json").output().unwrap();
        let rows: Vec<serde_json::Value> = serde_json::from_slice(&output.stdout).unwrap_or_default();
        rows.iter().map(|row| row["role"].as_str().unwrap().into()).collect()
    }

    fn await_roles(&self, roles: &[&str]) {
        eventually(&format!("the roles are {roles:?}"), || self.roles(&["status"]) == roles);
    }

    /// Makes the node the leader, so that what is read comes from its own copy.
    async fn read_at(&self, id: usize) -> Vec<Vec<u8>> {
        let leads = || self.roles(&["transfer", &id.to_string()]).contains(&"leader".into());
        eventually("the node leads", leads);
        read_queue(&mut self.nodes[&id].connect().await, 0).await
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for &id in self.nodes.keys().filter(|_| std::thread::panicking()) {
            eprintln!("The log of node {id}:\n{}", self.log(id));
        }
    }
}

async fn send_more(connection: &mut Connection, sent: &mut Vec<Vec<u8>>, count: usize) {
    for _ in 0..count {
        sent.push(format!("message {} ", sent.len()).repeat(50).into());
        let offset = send(connection, outgoing("t", 0), &sent[sent.len() - 1]).await.unwrap().offset;
        assert_eq!(offset, sent.len() as u64 - 1);
    }
}

#[tokio::test]
async fn a_single_node_grows_to_three_under_one_connection_and_can_then_be_removed() {
    let (mut cluster, mut sent) = (Cluster::new(), Vec::new());
    send_more(&mut Server::start(&cluster.data(1), &[]).connect().await, &mut sent, 50).await;
    cluster.start(1, &[1], &[]);
    let connection = &mut cluster.nodes[&1].connect().await;
    for id in [2, 3] {
        send_more(connection, &mut sent, 20).await;
        cluster.start(id, &[1, id], &[]);
        let roles = cluster.roles(&["add", &format!("{id}={}", cluster.addresses[id - 1])]);
        assert_eq!(roles, ["leader", "follower", "follower"][..id]);
    }
    send_more(connection, &mut sent, 20).await;

    assert_eq!(cluster.roles(&["remove", "1"]).len(), 2);
    // It relays for as long as it runs.
    send_more(connection, &mut sent, 20).await;
    eventually("it knows", || cluster.log(1).contains("this node is not a member"));
    cluster.nodes.remove(&1);
    assert!(cluster.read_at(2).await == sent && cluster.read_at(3).await == sent);
}

#[tokio::test]
async fn a_wiped_node_catches_up_after_retention_has_thinned_the_log() {
    let (mut cluster, mut sent) = (Cluster::of_three(), Vec::new());
    let connection = &mut cluster.nodes[&2].connect().await;
    connection.put_topic_with("brief", 1, Some("+retention.time=1s")).await.unwrap();
    for _ in 0..8 {
        send(connection, outgoing("brief", 0), &vec![1; 1 << 20]).await.unwrap();
        send_more(connection, &mut sent, 10).await;
    }
    let is_thinned = |id| {
        fs::read_dir(cluster.data(id))
            .unwrap()
            .flatten()
            .any(|it| it.path().extension() == Some("kept".as_ref()))
    };
    eventually("every node has thinned its log", || (1..=3).all(is_thinned));

    cluster.nodes.remove(&3);
    fs::remove_dir_all(cluster.data(3)).unwrap();
    cluster.start(3, &[1, 2, 3], &[]);
    send_more(connection, &mut sent, 10).await;

    assert!(cluster.read_at(3).await == sent);
    assert!(cluster.log(1).contains("copying the store to node 3"));
    assert_eq!(send(connection, outgoing("brief", 0), b"m").await.unwrap().offset, 8);
}

#[tokio::test]
async fn a_damaged_leader_stops_for_good_and_comes_back_when_wiped() {
    let (mut cluster, mut sent) = (Cluster::of_three(), Vec::new());
    send_more(&mut cluster.nodes[&1].connect().await, &mut sent, 30).await;
    // A restart takes the messages out of its memory, and a checkpoint out of what it reads at the start.
    std::thread::sleep(Duration::from_secs(11));
    cluster.nodes.remove(&1);
    let log = cluster.data(1).join(format!("{:020}-0.log", 0));
    let mut bytes = fs::read(&log).unwrap();
    let at = bytes.windows(10).position(|window| window == b"message 7 ").unwrap();
    bytes[at] ^= 1;
    fs::write(&log, bytes).unwrap();
    cluster.start(1, &[1, 2, 3], &[]);
    eventually("it leads", || cluster.roles(&["transfer", "1"]).first().is_some_and(|role| role == "leader"));

    let connection = &mut cluster.nodes[&1].connect().await;
    connection.pull(0, pull(0, 0));
    assert!(outcome(connection).await.1.contains("fails its checksum"));
    assert!(!cluster.nodes.remove(&1).unwrap().process.wait().unwrap().success());
    for refused in [
        &mut cluster.command(1, &[1, 2, 3], &[]),
        apogee().args(["store", "repair", "--data-dir"]).arg(cluster.data(1)),
    ] {
        assert!(complaint(refused).contains("empty its data directory"));
    }
    assert!(cluster.read_at(2).await == sent);

    fs::remove_dir_all(cluster.data(1)).unwrap();
    cluster.start(1, &[1, 2, 3], &[]);
    assert!(cluster.read_at(1).await == sent);
}

#[tokio::test]
async fn the_last_survivor_runs_alone_only_once_it_is_detached() {
    let (mut cluster, mut sent) = (Cluster::of_three(), Vec::new());
    send_more(&mut cluster.nodes[&1].connect().await, &mut sent, 10).await;
    cluster.nodes.remove(&3);
    cluster.await_roles(&["leader", "follower", "down"]);
    assert!(complaint(&mut cluster.admin(&["remove", "2"])).contains("first remove one that is down"));
    cluster.nodes.clear();

    assert!(complaint(&mut serve(&cluster.data(1), &[])).contains("belongs to node 1 of a cluster"));
    assert!(
        apogee()
            .args(["store", "detach", "--data-dir"])
            .arg(cluster.data(1))
            .output()
            .unwrap()
            .status
            .success()
    );
    send_more(&mut Server::start(&cluster.data(1), &[]).connect().await, &mut sent, 10).await;

    // It can found a new cluster, which an old member is foreign to.
    cluster.start(1, &[1, 2, 4], &[]);
    cluster.await_roles(&["leader", "down", "down"]);
    [2, 4].into_iter().for_each(|id| cluster.start(id, &[1, 2, 4], &[]));
    cluster.await_roles(&["leader", "down", "follower"]);
    eventually("it is refused", || cluster.log(2).contains("belong to different clusters"));
    assert!(cluster.read_at(4).await == sent);
}

#[tokio::test]
async fn a_node_with_another_secret_or_name_or_its_own_data_is_refused() {
    let mut cluster = Cluster::new();
    let secret = |name: &str, text: &str| {
        let path = cluster.home.path().join(name);
        fs::write(&path, text).unwrap();
        format!("--peer-secret-file={}", path.display())
    };
    let (right, resaved) =
        (secret("right", "sixteen characters"), secret("resaved", "\u{feff}sixteen characters \r\n"));
    let (wrong, short) = (secret("wrong", "another long secret"), secret("short", "secret"));
    cluster.start(1, &[1], &[&right]);
    eventually("it leads", || cluster.roles(&["status", &resaved]) == ["leader"]);
    assert!(complaint(&mut cluster.admin(&["status"])).contains("the secrets differ"));
    assert!(complaint(&mut cluster.admin(&["status", &short])).contains("under 16 characters"));

    for (options, cause) in
        [(&[&*wrong][..], "the secrets differ"), (&[&right, "--broker-name=b"], "the same names")]
    {
        cluster.start(2, &[1, 2], options);
        let refusal = complaint(&mut cluster.admin(&["add", &format!("2={}", cluster.addresses[1]), &right]));
        assert!(refusal.contains(cause), "{refusal}");
        cluster.nodes.remove(&2);
    }
    send_more(&mut Server::start(&cluster.data(3), &[]).connect().await, &mut Vec::new(), 1).await;
    assert!(complaint(&mut cluster.command(3, &[1, 3], &[&right])).contains("cannot be merged"));
}

#[test]
fn options_that_cannot_make_a_safe_cluster_are_refused() {
    let directory = tempdir().unwrap();
    for (options, cause) in [
        ("--node-id 1 --peers 1=127.0.0.1 --flush async", "--flush async cannot be used with --peers"),
        ("--node-id 2 --peers 1=127.0.0.1", "--peers does not list this node"),
        ("--node-id 1 --peers 1=127.0.0.2 --listen 127.0.0.1", "pass --listen 127.0.0.2"),
        ("--node-id 1 --peers 1=192.0.2.1 --allow-anonymous", "--peer-secret-file"),
        ("--node-id 1 --peers 1=127.0.0.1,2=127.0.0.1:9877", "each id and each address once"),
        ("--node-id 1 --peers 127.0.0.1:9877", "ID=HOST:PORT"),
        ("--peers 1=127.0.0.1", "--node-id"),
    ] {
        let output =
            serve(directory.path(), &Vec::from_iter(options.split(' '))).arg("--check").output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && error.contains(cause), "{options}: {error}");
    }
}
