//! The process on trial, and what it uses.

use std::fmt;
use std::fs;
use std::path::Path;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use tempfile::NamedTempFile;

use super::{Client, KIB, Ledger, MB, Tasks};
use crate::harness::{Server, serve};

/// Killed when dropped.
pub struct Broker {
    server: Server,
    _log: Log,
}

#[derive(Clone, Copy)]
pub struct Usage {
    pub rss_bytes: u64,
    pub peak_rss_bytes: u64,
    pub descriptors: u64,
}

impl Broker {
    pub fn start(data_dir: &Path, options: &[&str]) -> Self {
        let log = Log(NamedTempFile::new().unwrap());
        Self { server: Server::spawn(serve(data_dir, options).stderr(log.0.reopen().unwrap())), _log: log }
    }

    pub fn address(&self) -> String {
        self.server.broker.clone()
    }

    pub async fn client(&self, ledger: &Ledger) -> Client {
        Client::open(&self.server.broker, ledger).await.unwrap()
    }

    /// `kill -9`, under the clients' feet.
    pub async fn kill(mut self, mut clients: Tasks) {
        clients.check();
        assert_eq!(self.server.process.try_wait().unwrap(), None, "the server stopped by itself");
        drop(self);
        take_last_answers(clients).await;
    }

    /// Returns when every thread has stopped, and so has no write or sync under way.
    pub async fn freeze(&self, mut clients: Tasks) {
        clients.check();
        let pid = Pid::from_child(&self.server.process);
        kill_process(pid, Signal::STOP).unwrap();
        let (_, status) = waitpid(Some(pid), WaitOptions::UNTRACED).unwrap().unwrap();
        assert!(status.stopped(), "the server stopped by itself");
        take_last_answers(clients).await;
    }

    pub fn usage(&self) -> Usage {
        let process = Path::new("/proc").join(self.server.process.id().to_string());
        let status = fs::read_to_string(process.join("status")).unwrap();
        let bytes = |name| {
            let figure = status.lines().find_map(|line| line.strip_prefix(name)?.trim().strip_suffix(" kB"));
            figure.expect("the server stopped by itself").parse::<u64>().unwrap() * KIB
        };
        let (rss_bytes, peak_rss_bytes) = (bytes("VmRSS:"), bytes("VmHWM:"));
        Usage {
            rss_bytes,
            peak_rss_bytes,
            descriptors: fs::read_dir(process.join("fd")).unwrap().count() as u64,
        }
    }

    /// Prints the usage, and asserts that the peak is under `limit_bytes`.
    pub fn assert_peak_under(&self, limit_bytes: u64, when: &str) {
        let usage = self.usage();
        println!("{when}: {usage}");
        assert!(usage.peak_rss_bytes < limit_bytes, "the peak RSS is over {} MB", limit_bytes / MB);
    }
}

/// The answers that are still in the sockets are the ones most at risk, so they should count.
async fn take_last_answers(clients: Tasks) {
    tokio::time::sleep(Duration::from_millis(20)).await;
    clients.abandon().await;
}

impl fmt::Display for Usage {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (rss, peak) = (self.rss_bytes / MB, self.peak_rss_bytes / MB);
        write!(out, "RSS {rss} MB, peak {peak} MB, {} descriptors", self.descriptors)
    }
}

/// The server's standard error, whose end is shown only if the trial fails.
struct Log(NamedTempFile);

impl Drop for Log {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let text = fs::read_to_string(self.0.path()).unwrap_or_default();
            let lines = Vec::from_iter(text.lines());
            eprintln!("The end of the server's log:\n{}", lines[lines.len().saturating_sub(20)..].join("\n"));
        }
    }
}
