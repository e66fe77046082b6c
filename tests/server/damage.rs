//! What an operator sees of a damaged data directory.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::{TempDir, tempdir};

use crate::harness::{Server, apogee, complaint, outcome, outgoing, pull, pulled, read_queue, send, serve};

const BODIES: [&[u8]; 3] = [b"the first", b"the second", b"the third"];

/// Of a server that has stopped in good order.
async fn stored() -> TempDir {
    let directory = tempdir().unwrap();
    let mut server = Server::start(directory.path(), &[]);
    for body in BODIES {
        send(&mut server.connect().await, outgoing("t", 0), body).await.unwrap();
    }
    assert!(server.terminate().success());
    directory
}

fn files(directory: &TempDir) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn log_file(directory: &TempDir) -> PathBuf {
    files(directory).into_keys().find(|path| path.extension().is_some_and(|it| it == "log")).unwrap()
}

fn flip_a_bit_in(path: &Path, text: &[u8]) {
    let mut bytes = fs::read(path).unwrap();
    let at = bytes.windows(text.len()).position(|window| window == text).unwrap();
    bytes[at] ^= 1;
    fs::write(path, bytes).unwrap();
}

fn store(action: &str, directory: &TempDir) -> Command {
    let mut command = apogee();
    command.args(["store", action, "--data-dir"]).arg(directory.path());
    command
}

fn report(action: &str, directory: &TempDir, exit_code: i32) -> String {
    let output = store(action, directory).output().unwrap();
    assert_eq!(output.status.code(), Some(exit_code), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn a_flipped_bit_is_named_and_never_served_and_repair_loses_that_message_alone() {
    let directory = stored().await;
    let log = log_file(&directory);
    assert!(report("verify", &directory, 0).ends_with("No damage found.\n"));

    flip_a_bit_in(&log, BODIES[1]);
    let place = format!("{}, at log position", log.display());

    let server = Server::start(directory.path(), &[]);
    let connection = &mut server.connect().await;
    connection.pull(0, pull(0, 1));
    let (code, remark) = outcome(connection).await;
    assert!(code != 0 && remark.contains(&place) && remark.contains("apogee store repair"), "{remark}");
    assert!(complaint(&mut store("repair", &directory)).contains("in use by another process"));
    drop(server);

    assert!(report("verify", &directory, 1).contains(&place));
    let damaged = fs::read(&log).unwrap();
    let repair = report("repair", &directory, 0);
    let gone: Vec<_> = repair.lines().filter(|line| line.starts_with("Gone")).collect();
    assert_eq!(gone, ["Gone: topic t, queue 0, offset 1"]);
    assert!(fs::read(log.with_added_extension("damaged")).unwrap() == damaged);
    report("verify", &directory, 0);

    let server = Server::start(directory.path(), &[]);
    let connection = &mut server.connect().await;
    assert_eq!(send(connection, outgoing("t", 0), b"the fourth").await.unwrap().offset, 3);
    connection.pull(0, pull(0, 0));
    assert_eq!(pulled(connection).await, [BODIES[0], BODIES[2], b"the fourth"]);
}

#[tokio::test]
async fn a_missing_file_stops_the_start_and_repair_lists_what_it_held() {
    let directory = stored().await;
    fs::remove_file(log_file(&directory)).unwrap();
    let error = complaint(&mut serve(directory.path(), &[]));
    assert!(error.contains("at log position 0: the file is missing"), "{error}");

    assert!(report("repair", &directory, 0).contains("Gone: topic t, queue 0, offsets 0 to 2 (3 messages)"));
    let server = Server::start(directory.path(), &[]);
    assert_eq!(send(&mut server.connect().await, outgoing("t", 0), b"more").await.unwrap().offset, 3);
}

#[tokio::test]
async fn an_index_that_is_spoiled_under_a_running_server_is_rebuilt() {
    let directory = stored().await;
    let (server, index) = (Server::start(directory.path(), &[]), directory.path().join("index.redb"));
    fs::write(&index, vec![7; fs::metadata(&index).unwrap().len() as usize]).unwrap();

    // A checkpoint is the first to notice, if no read is. All connections are closed then.
    let connection = &mut server.connect().await;
    send(connection, outgoing("t", 0), b"more").await.unwrap();
    assert!(connection.response(|_| Ok(())).await.is_err());
    assert_eq!(read_queue(&mut server.connect().await, 0).await, [&BODIES[..], &[b"more"]].concat());
}

#[tokio::test]
async fn a_newer_format_is_refused_untouched() {
    let directory = stored().await;
    fs::write(directory.path().join("FORMAT"), "apogee-store 2 and whatever it may add\n").unwrap();
    let before = files(&directory);
    for mut command in
        [serve(directory.path(), &[]), store("verify", &directory), store("repair", &directory)]
    {
        assert!(complaint(&mut command).contains("names format 2, but this release reads format 1"));
        assert!(files(&directory) == before, "{command:?} changed the store");
    }
}
