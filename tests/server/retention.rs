//! Retention from the settings to the disk. Its rules are tested in the broker, on a moved clock.

use std::fs;
use std::path::Path;
use std::time::Duration;

use apogee_client::Connection;
use tempfile::tempdir;

use crate::harness::{Server, outgoing, read_queue, send};

fn log_bytes(directory: &Path) -> u64 {
    let files = fs::read_dir(directory).unwrap().flatten();
    let of_the_log = files.filter(|file| file.file_name().as_encoded_bytes()[0].is_ascii_digit());
    of_the_log.flat_map(|file| file.metadata()).map(|file| file.len()).sum()
}

#[tokio::test]
async fn a_topic_that_expires_gives_its_space_back_from_files_that_it_shares() {
    let directory = tempdir().unwrap();
    let mut server = Server::start(directory.path(), &[]);
    let connection = &mut server.connect().await;
    connection.put_topic_with("brief", 1, Some("+retention.time=1s")).await.unwrap();
    let kept: Vec<_> = (0..40_u8).map(|number| vec![number; 100]).collect();
    for body in &kept {
        send(connection, outgoing("brief", 0), &vec![1; 1 << 20]).await.unwrap();
        send(connection, outgoing("t", 0), body).await.unwrap();
    }
    assert!(log_bytes(directory.path()) > 40 << 20);

    let freed = async {
        while log_bytes(directory.path()) > 1 << 20 {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(100), freed).await.expect("the space is not given back");
    assert_eq!(read_queue(connection, 0).await, kept);

    server.terminate();
    fs::remove_file(directory.path().join("index.redb")).unwrap();
    let server = Server::start(directory.path(), &[]);
    let connection = &mut server.connect().await;
    assert_eq!(read_queue(connection, 0).await, kept);
    assert_eq!(send(connection, outgoing("brief", 0), b"m").await.unwrap().offset, 40);
}

#[tokio::test]
async fn an_attribute_that_is_not_understood_changes_nothing() {
    let directory = tempdir().unwrap();
    let server = Server::start(directory.path(), &[]);
    let connection = &mut server.connect().await;
    for attribute in ["+retention.time=soon", "+retention.time=7", "+retention.bytes=-1", "+ttl=1", "ttl"] {
        let refusal = connection.put_topic_with("t", 1, Some(attribute)).await.unwrap_err().to_string();
        assert!(refusal.contains(attribute) && refusal.contains("; use "), "{refusal}");
        assert!(Connection::open(&server.name_server).await.unwrap().route("t").await.is_err());
    }
}
