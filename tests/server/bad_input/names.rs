//! Names that would be dangerous as paths.

use std::fs;
use std::path::{Path, PathBuf};

use apogee_client::Pull;
use apogee_wire::code::{request, response};
use serde_json::json;
use tempfile::tempdir;

use super::expect_refusal;
use crate::harness::{Server, outcome, outgoing, pull, send};

fn tree(directory: &Path) -> Vec<PathBuf> {
    let mut paths = vec![directory.into()];
    if directory.is_dir() {
        paths.extend(fs::read_dir(directory).unwrap().flat_map(|entry| tree(&entry.unwrap().path())));
    }
    paths.sort();
    paths
}

#[tokio::test]
async fn a_name_never_becomes_a_file() {
    let root = tempdir().unwrap();
    // Deep enough that every name below stays within the tree that is watched.
    let data_dir = root.path().join("a/b/data");
    let mut server = Server::start(&data_dir, &[]);
    let connection = &mut server.connect().await;
    send(connection, outgoing("t", 0), b"m").await.unwrap();
    let before = tree(root.path());

    let absolute = root.path().join("x");
    for name in ["../../x", "../x", "..", "x/y", "..\\x", "x\0", absolute.to_str().unwrap()] {
        let refusal = connection.put_topic(name, 1).await.unwrap_err();
        assert!(refusal.to_string().contains("is not a legal topic name"), "{refusal}");
        connection.send(0, outgoing(name, 0), |out| out.push(0));
        expect_refusal(connection, "is not a legal topic name").await;
        connection.pull(0, Pull { topic: name, ..pull(0, 0) });
        expect_refusal(connection, "is not a legal topic name").await;
        connection.pull(0, Pull { group: name, ..pull(0, 0) });
        expect_refusal(connection, "is not a legal group name").await;

        let group = json!({"groupName": name});
        let subscriber = json!({"groupName": "g", "subscriptionDataSet": [{"topic": name}]});
        let queues = json!([{"brokerName": "broker-a", "topic": "t", "queueId": 0}]);
        let heartbeat = |key: &str, entry| json!({"clientID": "c", key: [entry]});
        for (code, body, kind) in [
            (request::PUT_GROUP, group.clone(), "group"),
            (request::HEARTBEAT, heartbeat("consumerDataSet", &group), "group"),
            (request::HEARTBEAT, heartbeat("producerDataSet", &group), "producer group"),
            (request::HEARTBEAT, heartbeat("consumerDataSet", &subscriber), "topic"),
            (request::LOCK_QUEUES, json!({"consumerGroup": name, "clientId": "c", "mqSet": queues}), "group"),
        ] {
            connection.request(code, 0).body(|out| out.extend(body.to_string().as_bytes()));
            expect_refusal(connection, &format!("is not a legal {kind} name")).await;
        }

        // Clients put any instance name in their ids, even a URL, so an id is only ever compared.
        let body = json!({"clientID": name, "consumerDataSet": [{"groupName": "g"}]}).to_string();
        connection.request(request::HEARTBEAT, 0).body(|out| out.extend(body.as_bytes()));
        assert_eq!(outcome(connection).await.0, response::OK);
    }
    assert!(server.terminate().success());
    assert_eq!(tree(root.path()), before);
}
