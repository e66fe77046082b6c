//! A well-behaved client that times its requests. It has a thread of its own, so that its times do not
//! include waiting behind the trial's other clients.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::{Broker, Client, KIB, Ledger, MIB, Traffic};

const PAUSE: Duration = Duration::from_millis(2);
const LARGE_EVERY: usize = 50;
const MOST_ROUNDS: usize = 1_000_000;
const REQUESTS: [&str; 4] = ["send 1 KiB", "pull 1 KiB", "send 1 MiB", "pull 1 MiB"];

type Times = [Vec<Duration>; REQUESTS.len()];

/// Stopped when dropped.
pub struct Probe {
    name: &'static str,
    running: Sender<()>,
    thread: JoinHandle<Times>,
}

impl Probe {
    /// `name` labels the figures, and is the probe's topic.
    pub fn start(broker: &Broker, name: &'static str) -> Self {
        let (address, (running, stop)) = (broker.address(), mpsc::channel());
        Self { name, running, thread: thread::spawn(move || measure(&address, name, stop)) }
    }

    /// The figures to compare with.
    pub async fn undisturbed(broker: &Broker) {
        let probe = Self::start(broker, "undisturbed");
        tokio::time::sleep(Duration::from_secs(5)).await;
        probe.finish();
    }

    /// Asserts that there was no error, and prints the times.
    pub fn finish(self) {
        drop(self.running);
        let times = self.thread.join().expect("the well-behaved client failed");
        for (request, mut times) in REQUESTS.into_iter().zip(times).filter(|(_, times)| !times.is_empty()) {
            times.sort();
            let [p50, p99, p999, max] = [500, 990, 999, 1000]
                .map(|share| times[(times.len() - 1) * share / 1000].as_secs_f64() * 1e3);
            let (name, count) = (self.name, times.len());
            println!(
                "{name:>11}, {request}, ms: p50 {p50:7.2}  p99 {p99:7.2}  p99.9 {p999:7.2}  max {max:7.2}  of {count}"
            );
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn measure(address: &str, topic: &'static str, stop: Receiver<()>) -> Times {
    let mut client = Client::open(address, &Ledger::default()).await.unwrap();
    let queues = client.create(topic, 1, None).await;
    let small = Traffic { body_bytes: || KIB, ..Traffic::new(&queues, 1) };
    let large = Traffic { body_bytes: || MIB, ..small.clone() };
    let mut times = Times::default();
    for round in 0..MOST_ROUNDS {
        let (traffic, row) = if round % LARGE_EVERY == 1 { (&large, 2) } else { (&small, 0) };
        let start = Instant::now();
        client.send(traffic).await.unwrap();
        let sent = Instant::now();
        let moved = client.pull(&[(queues[0], round as u64)], Duration::ZERO).await.unwrap();
        times[row + 1].push(sent.elapsed());
        times[row].push(sent - start);
        assert!(!moved.is_empty(), "an acknowledged message cannot be pulled");
        if stop.recv_timeout(PAUSE) == Err(RecvTimeoutError::Disconnected) {
            break;
        }
    }
    times
}
