use std::collections::HashMap;

use apogee_client::{Connection, Error};
use tempfile::tempdir;

use crate::harness::{Server, outcome, outgoing, read_queue};

const QUEUES: u32 = 4;

/// A body of some length, different for each number.
fn body(number: i32) -> Vec<u8> {
    number.to_be_bytes().repeat(1 + number as usize % 700)
}

/// Sends with many requests in flight, and notes which number each acknowledged place holds.
#[derive(Default)]
struct Load {
    acknowledged: HashMap<(u32, u64), i32>,
    sent: i32,
}

impl Load {
    async fn run_until(&mut self, connection: &mut Connection, count: usize) -> Result<(), Error> {
        let mut answered = 100;
        while self.acknowledged.len() < count {
            for _ in 0..std::mem::take(&mut answered) {
                self.sent += 1;
                connection.send(self.sent, outgoing("t", self.sent as u32 % QUEUES), |out| {
                    out.extend(body(self.sent))
                });
            }
            connection
                .exchange(|response| {
                    let place = response.acknowledgement().map(|it| (it.queue, it.offset))?;
                    assert_eq!(
                        self.acknowledged.insert(place, response.header.opaque),
                        None,
                        "an offset was given twice"
                    );
                    answered += 1;
                    Ok::<_, Error>(())
                })
                .await?;
        }
        Ok(())
    }

    async fn assert_kept(&self, server: &Server) {
        for queue in 0..QUEUES {
            let bodies = read_queue(&mut server.connect().await, queue).await;
            for (&(_, offset), &number) in self.acknowledged.iter().filter(|(place, _)| place.0 == queue) {
                assert!(
                    bodies.get(offset as usize) == Some(&body(number)),
                    "offset {offset} of queue {queue}"
                );
            }
        }
    }
}

#[tokio::test]
async fn every_acknowledged_message_is_at_its_offset_after_kills_under_load() {
    for flush in ["sync", "async"] {
        let (directory, mut load) = (tempdir().unwrap(), Load::default());
        for round in 1..=6 {
            let mut server = Server::start(directory.path(), &["--flush", flush]);
            load.run_until(&mut server.connect().await, round * 1500).await.unwrap();
            // One orderly stop leaves a checkpoint for the later starts to begin from.
            assert!(round != 3 || server.terminate().success());
        }
        load.assert_kept(&Server::start(directory.path(), &[])).await;
        std::fs::remove_file(directory.path().join("index.redb")).unwrap();
        load.assert_kept(&Server::start(directory.path(), &[])).await;
    }
}

#[tokio::test]
async fn an_acknowledged_offset_survives_a_kill() {
    let directory = tempdir().unwrap();
    let server = Server::start(directory.path(), &[]);
    let mut connection = server.connect().await;
    connection.put_topic("t", QUEUES).await.unwrap();
    connection.commit_offset(0, "g", "t", 1, 42);
    assert_eq!(outcome(&mut connection).await.0, 0);
    drop(server);

    let server = Server::start(directory.path(), &[]);
    let mut connection = server.connect().await;
    connection.group_offset(0, "g", "t", 1);
    assert_eq!(connection.response(|response| response.offset()).await.unwrap(), 42);
}
