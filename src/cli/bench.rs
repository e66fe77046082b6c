//! `apogee bench`

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use apogee_broker::limits;
use clap::builder::{PossibleValue, PossibleValuesParser, RangedU64ValueParser};

use crate::bench::report::{self, Report};
use crate::bench::workload::{Extent, Kind, WORKLOADS, Workload};
use crate::bench::{self, Process};

/// Measure any broker that speaks RocketMQ's protocol, and check what it gives back
///
/// Each run creates topics named bench-*, and leaves them and their messages behind. A round can
/// write gigabytes.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  apogee bench
  apogee bench send through drain --pid $(pgrep -x apogee)
  apogee bench send --body-bytes 16384 --seconds 2
  apogee bench --compare RocketMQ.jsonl Apogee.jsonl")]
pub struct Bench {
    #[arg(default_value = "send", value_parser = workload_names())]
    workloads: Vec<String>,

    /// The broker's own address, not a name server's
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:10911")]
    broker: String,

    /// The broker's process, if it runs here, to report its processor time and memory; repeat it for replicas
    #[arg(long)]
    pid: Vec<u32>,

    /// Measured rounds, after one that is discarded; with 0, that one is reported
    #[arg(long, default_value_t = 3, value_parser = between::<usize>(0, 1000))]
    rounds: usize,

    /// Send for this long in each round [default: 5]
    #[arg(long, value_parser = between::<u64>(1, 3600))]
    seconds: Option<u64>,

    /// Send this many messages in each round
    #[arg(long, conflicts_with = "seconds", value_parser = between::<u64>(1, 1 << 30))]
    messages: Option<u64>,

    /// Override the size of a message's body
    #[arg(long, value_parser = between::<usize>(bench::MIN_BODY_BYTES as u64, limits::BODY_BYTES as u64))]
    body_bytes: Option<usize>,

    /// Override the number of sending connections
    #[arg(long, value_parser = between::<usize>(1, 50_000))]
    connections: Option<usize>,

    /// Override the requests in flight on each connection
    #[arg(long, value_parser = between::<usize>(1, 65_536))]
    in_flight: Option<usize>,

    /// Override the number of queues in each topic
    #[arg(long, value_parser = between::<u32>(1, limits::QUEUES_PER_TOPIC.into()))]
    queues: Option<u32>,

    /// Send this many messages a second, not as many as the broker takes
    #[arg(long, value_parser = between::<u32>(1, 10_000_000))]
    rate: Option<u32>,

    /// Override the delay of `timers`
    #[arg(long, value_parser = between::<u64>(1, 86_400))]
    delay_seconds: Option<u64>,

    /// Make all of a round's timers due at the same moment
    #[arg(long, requires = "delay_seconds")]
    due_together: bool,

    /// Print a line of JSON for each workload instead of a table
    #[arg(long)]
    json: bool,

    /// Run nothing; put two files of --json output side by side
    #[arg(long, num_args = 2, value_names = ["BASE", "OTHER"], exclusive = true)]
    compare: Vec<PathBuf>,
}

fn workload_names() -> PossibleValuesParser {
    PossibleValuesParser::new(
        WORKLOADS.map(|workload| PossibleValue::new(workload.name).help(workload.about)),
    )
}

fn between<T: TryFrom<u64>>(least: u64, most: u64) -> RangedU64ValueParser<T> {
    RangedU64ValueParser::new().range(least..=most)
}

impl Bench {
    pub fn run(self) -> anyhow::Result<()> {
        let mut stdout = std::io::stdout();
        if let [base, other] = &self.compare[..] {
            let names = [base, other].map(|path| path.file_stem().unwrap_or_default().to_string_lossy());
            let table =
                report::comparison([&names[0], &names[1]], [&read_reports(base)?, &read_reports(other)?]);
            return Ok(writeln!(stdout, "{table}")?);
        }

        let runtime = tokio::runtime::Runtime::new()?;
        let bench = bench::Bench {
            broker: self.broker.clone(),
            processes: self.pid.iter().copied().map(Process).collect(),
            rounds: self.rounds,
        };
        let mut reports = Vec::new();
        for name in &self.workloads {
            let report =
                runtime.block_on(bench.run(self.workload(name))).with_context(|| format!("{name} failed"))?;
            if self.json {
                writeln!(stdout, "{}", serde_json::to_string(&report)?)?;
            }
            reports.push(report);
        }
        if !self.json {
            writeln!(stdout, "{}", report::summary(&reports))?;
        }
        Ok(())
    }

    fn workload(&self, name: &str) -> Workload {
        let standard =
            WORKLOADS.into_iter().find(|workload| workload.name == name).expect("clap checked the name");
        let time = self.seconds.map(|seconds| Extent::Time(Duration::from_secs(seconds)));
        Workload {
            extent: time.or(self.messages.map(Extent::Messages)).unwrap_or(standard.extent),
            body_bytes: self.body_bytes.unwrap_or(standard.body_bytes),
            connections: self.connections.unwrap_or(standard.connections),
            in_flight: self.in_flight.unwrap_or(standard.in_flight),
            queues: self.queues.unwrap_or(standard.queues),
            rate: self.rate.or(standard.rate),
            kind: match (standard.kind, self.delay_seconds) {
                (Kind::Timer { .. }, Some(seconds)) => {
                    Kind::Timer { delay: Duration::from_secs(seconds), together: self.due_together }
                }
                (kind, _) => kind,
            },
            ..standard
        }
    }
}

fn read_reports(path: &Path) -> anyhow::Result<Vec<Report>> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let reports = serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<_, _>>();
    reports.with_context(|| format!("{} is not the output of `apogee bench --json`", path.display()))
}
