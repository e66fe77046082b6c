//! A server with little memory and few descriptors, so that wasting either fails a test.

use std::fs::{self, File};
use std::ops::Deref;
use std::process::Command;
use std::time::Duration;

use apogee_client::Connection;
use tempfile::{TempDir, tempdir};

use crate::harness::{Server, outgoing, read_queue, send, serve};

pub const MEMORY_BYTES: usize = 384 << 20;
pub const DESCRIPTORS: usize = 160;
/// It catches a hang, and says nothing about speed.
const DEADLINE: Duration = Duration::from_secs(180);

pub struct Confined {
    server: Server,
    directory: TempDir,
}

impl Deref for Confined {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

/// Runs `test` against a new server, which must still store and deliver a message afterwards.
pub async fn confined(test: impl AsyncFnOnce(&Confined, &mut Connection)) {
    let server = Confined::start();
    let run = async {
        let bystander = &mut server.connect().await;
        send(bystander, outgoing("t", 3), b"before").await.unwrap();
        assert_eq!(read_queue(bystander, 3).await, [b"before"]);
        test(&server, &mut server.connect().await).await;
        send(bystander, outgoing("t", 3), b"after").await.unwrap();
        assert_eq!(read_queue(bystander, 3).await, [&b"before"[..], b"after"]);
    };
    tokio::time::timeout(DEADLINE, run).await.expect("the server hangs");
}

impl Confined {
    fn start() -> Self {
        let directory = tempdir().unwrap();
        let serve = serve(&directory.path().join("data"), &["--flush", "async"]);
        let script = format!("ulimit -d {} && ulimit -n {DESCRIPTORS} && exec \"$@\"", MEMORY_BYTES >> 10);
        let server = Server::spawn(
            Command::new("sh")
                .args(["-c", &script, "sh"])
                .arg(serve.get_program())
                .args(serve.get_args())
                // Stacks count as memory, so the number of threads must not depend on the machine.
                .env("TOKIO_WORKER_THREADS", "2")
                .stderr(File::create(directory.path().join("log")).unwrap()),
        );
        Self { server, directory }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.directory.path().join("log")).unwrap()
    }
}

impl Drop for Confined {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The server's log:\n{}", self.log());
        }
    }
}
