//! A load generator for any broker that speaks the protocol. Every message is read back and checked.

mod audit;
mod body;
mod finder;
mod popper;
mod process;
mod reader;
pub mod report;
mod sender;
pub mod workload;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Context;
use apogee_client::Connection;
use hdrhistogram::Histogram;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::body::Bodies;
pub use self::body::STAMP_BYTES as MIN_BODY_BYTES;
pub use self::process::Process;
use self::reader::Read;
use self::report::{Report, Round};
use self::sender::Sent;
use self::workload::{Reader, Reading, Workload};

/// A broker that says nothing for this long has failed the run.
const SILENCE: Duration = Duration::from_secs(60);

const GROUP: &str = "bench";
/// Clients echo a broker's name, and no broker checks it.
const BROKER_NAME: &str = "broker-a";

pub struct Bench {
    pub broker: String,
    pub processes: Vec<Process>,
    /// Measured rounds, after one that is discarded. With none, that one is reported.
    pub rounds: usize,
}

/// What the tasks of a run share.
struct Run {
    broker: String,
    workload: Workload,
    topics: Vec<String>,
    bodies: Bodies,
    next_id: AtomicU64,
    progress: ProgressBar,
}

impl Run {
    fn queue_count(&self) -> usize {
        self.topics.len() * self.workload.queues as usize
    }

    /// Queues are numbered through all the topics.
    fn queue(&self, number: usize) -> (&str, u32) {
        let per_topic = self.workload.queues as usize;
        (&self.topics[number / per_topic], (number % per_topic) as u32)
    }

    fn take_ids(&self, count: u32) -> u64 {
        self.next_id.fetch_add(count.into(), Ordering::Relaxed)
    }

    async fn connect(&self, count: usize) -> anyhow::Result<Vec<Connection>> {
        let mut connections = Vec::with_capacity(count);
        for _ in 0..count {
            connections.push(Connection::open(&self.broker).await?);
        }
        Ok(connections)
    }
}

/// Microseconds.
fn histogram() -> Histogram<u64> {
    Histogram::new(3).expect("three digits are supported")
}

impl Bench {
    pub async fn run(&self, workload: Workload) -> anyhow::Result<Report> {
        let style =
            ProgressStyle::with_template("{spinner} {prefix} {msg}: {human_pos} messages, {per_sec:0}")?;
        let progress = ProgressBar::no_length().with_style(style).with_prefix(workload.name);
        let unique = fastrand::u32(..);
        let run = Arc::new(Run {
            broker: self.broker.clone(),
            topics: (0..workload.topics).map(|topic| format!("bench-{unique:08x}-{topic}")).collect(),
            bodies: Bodies::new(workload.body_bytes),
            workload,
            next_id: AtomicU64::new(0),
            progress,
        });
        let mut admin = Connection::open(&self.broker).await?;
        for topic in &run.topics {
            admin.put_topic(topic, workload.queues).await.context("cannot create the benchmark's topic")?;
        }

        let mut starts = vec![0; run.queue_count()];
        let mut backlog = None;
        let mut rounds = Vec::new();
        for round in 0..=self.rounds {
            let stage =
                if round == 0 { "warming up".into() } else { format!("round {round} of {}", self.rounds) };
            run.progress.set_message(stage);
            let (round, sent) = self.round(&run, &starts, backlog.take()).await?;
            rounds.push(round);
            match workload.reading {
                Reading::Backlog => backlog = Some(sent),
                _ => starts = sent.ends(workload.kind, &starts),
            }
        }
        run.progress.finish_and_clear();
        let memory = self.total(Process::peak_bytes)?;
        Ok(Report::new(&workload, rounds, memory))
    }

    /// `starts` are the queues' first unread offsets. `backlog` is what was sent earlier to be read again.
    async fn round(
        &self,
        run: &Arc<Run>,
        starts: &[u64],
        backlog: Option<Sent>,
    ) -> anyhow::Result<(Round, Sent)> {
        let Workload { reading, connections, .. } = run.workload;
        let (senders, readers) = (run.connect(connections).await?, run.connect(reader::CONNECTIONS).await?);
        let (ends, known_ends) = watch::channel(None);
        let send = async {
            let sent = match backlog {
                Some(sent) => sent,
                None => sender::send(run, senders).await?,
            };
            ends.send_replace(Some(sent.ends(run.workload.kind, starts)));
            anyhow::Ok(sent)
        };
        let read = reader::read(run, readers, starts, known_ends);

        let (sent, read, measure): (Sent, Read, _) = match reading {
            Reading::Afterwards => {
                let (sent, measure) = self.measure(run, send).await?;
                run.progress.reset();
                run.progress.set_message("checking");
                (sent, read.await?, measure)
            }
            Reading::Alongside => {
                let ((sent, read), measure) =
                    self.measure(run, async { tokio::try_join!(send, read) }).await?;
                (sent, read, measure)
            }
            Reading::Backlog if run.workload.reader == Reader::Lookup => {
                let (sent, connection) = (send.await?, Connection::open(&run.broker).await?);
                let (latency, measure) = self.measure(run, finder::find(run, connection, &sent)).await?;
                return Ok((Round::new(finder::LOOKUPS, sent.failures, measure, &latency), sent));
            }
            Reading::Backlog => {
                let sent = send.await?;
                let (read, measure) = self.measure(run, read).await?;
                (sent, read, measure)
            }
        };
        audit::check(&run.workload, &sent, &read, starts)?;
        let latency = if reading == Reading::Afterwards { &sent.latency } else { &read.latency };
        Ok((Round::new(sent.messages(), sent.failures, measure, latency), sent))
    }

    /// Over the broker's processes, if they are known.
    fn total<T: std::iter::Sum>(
        &self,
        figure: fn(Process) -> anyhow::Result<T>,
    ) -> anyhow::Result<Option<T>> {
        (!self.processes.is_empty()).then(|| self.processes.iter().copied().map(figure).sum()).transpose()
    }

    /// The time that `work` takes, and the broker's processor time meanwhile.
    async fn measure<T>(
        &self,
        run: &Run,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<(T, (Duration, Option<Duration>))> {
        let processor_time = || self.total(Process::processor_time);
        run.progress.reset();
        let (before, started) = (processor_time()?, Instant::now());
        let outcome = work.await?;
        let (elapsed, after) = (started.elapsed().saturating_sub(run.workload.delay()), processor_time()?);
        Ok((outcome, (elapsed, after.zip(before).map(|(after, before)| after - before))))
    }
}

/// Waits for all of `tasks`, and stops at the first that fails.
async fn join<T: 'static>(
    mut tasks: JoinSet<anyhow::Result<T>>,
    mut take: impl FnMut(T),
) -> anyhow::Result<()> {
    while let Some(outcome) = tasks.join_next().await {
        take(outcome??);
    }
    Ok(())
}
