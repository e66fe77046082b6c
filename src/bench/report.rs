//! Results, for people and for scripts.

use std::time::Duration;

use comfy_table::presets::ASCII_MARKDOWN;
use comfy_table::{CellAlignment, Table};
use hdrhistogram::Histogram;
use indicatif::HumanCount;
use serde::{Deserialize, Serialize};

use super::workload::Workload;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Round {
    /// Acknowledged and read back.
    pub messages_per_second: f64,
    pub failures: u64,
    pub p50_us: f64,
    pub p99_us: f64,
    pub p999_us: f64,
    pub broker_cpu_us_per_message: Option<f64>,
}

impl Round {
    pub fn new(
        messages: u64,
        failures: u64,
        (elapsed, processor): (Duration, Option<Duration>),
        latency: &Histogram<u64>,
    ) -> Self {
        let [p50_us, p99_us, p999_us] =
            [0.5, 0.99, 0.999].map(|quantile| latency.value_at_quantile(quantile) as f64);
        Self {
            messages_per_second: messages as f64 / elapsed.as_secs_f64(),
            failures,
            p50_us,
            p99_us,
            p999_us,
            broker_cpu_us_per_message: processor
                .map(|time| time.as_secs_f64() * 1e6 / messages.max(1) as f64),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub workload: String,
    pub is_about_latency: bool,
    /// Each figure's median over the measured rounds, and the sum of their failures.
    pub median: Round,
    pub discarded: Round,
    pub rounds: Vec<Round>,
    pub broker_peak_bytes: Option<u64>,
}

impl Report {
    /// The first of `rounds` is discarded, unless it is the only one.
    pub fn new(workload: &Workload, mut rounds: Vec<Round>, broker_peak_bytes: Option<u64>) -> Self {
        let discarded = rounds[0];
        rounds.drain(..usize::from(rounds.len() > 1));
        let middle = |figure: fn(&Round) -> f64| {
            let mut figures: Vec<_> = rounds.iter().map(figure).collect();
            figures.sort_by(f64::total_cmp);
            (figures[(figures.len() - 1) / 2] + figures[figures.len() / 2]) / 2.0
        };
        let median = Round {
            messages_per_second: middle(|round| round.messages_per_second),
            failures: rounds.iter().map(|round| round.failures).sum(),
            p50_us: middle(|round| round.p50_us),
            p99_us: middle(|round| round.p99_us),
            p999_us: middle(|round| round.p999_us),
            broker_cpu_us_per_message: (discarded.broker_cpu_us_per_message)
                .map(|_| middle(|round| round.broker_cpu_us_per_message.unwrap_or_default())),
        };
        let (workload, is_about_latency) = (workload.name.into(), workload.is_about_latency);
        Self { workload, is_about_latency, median, discarded, rounds, broker_peak_bytes }
    }

    fn headline(&self) -> String {
        let Round { messages_per_second, p50_us, p99_us, failures, .. } = self.median;
        let figure = if self.is_about_latency {
            format!("{}, p99 {}", time(p50_us), time(p99_us))
        } else {
            format!("{}/s", count(messages_per_second))
        };
        if failures == 0 { figure } else { format!("{figure}, {failures} failed") }
    }

    fn processor(&self) -> String {
        self.median.broker_cpu_us_per_message.map_or("-".into(), |micros| format!("{micros:.2} µs"))
    }
}

fn count(value: f64) -> String {
    HumanCount(value.round() as u64).to_string()
}

fn time(micros: f64) -> String {
    if micros < 1000.0 { format!("{micros:.0} µs") } else { format!("{:.1} ms", micros / 1000.0) }
}

fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Table {
    let mut table = Table::new();
    table.load_style(ASCII_MARKDOWN).set_header(header).add_rows(rows);
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table
}

pub fn summary(reports: &[Report]) -> Table {
    let header = [
        "Workload",
        "Messages/s",
        "p50",
        "p99",
        "p99.9",
        "Failed",
        "Broker CPU/message",
        "Broker peak memory",
    ];
    let row = |report @ Report { median, .. }: &Report| {
        [
            report.workload.clone(),
            count(median.messages_per_second),
            time(median.p50_us),
            time(median.p99_us),
            time(median.p999_us),
            median.failures.to_string(),
            report.processor(),
            report.broker_peak_bytes.map_or("-".into(), |bytes| format!("{} MB", bytes / 1_000_000)),
        ]
    };
    table(header, reports.iter().map(row))
}

/// The workloads that both brokers ran, and how many times better the second did.
pub fn comparison(names: [&str; 2], [base, other]: [&[Report]; 2]) -> Table {
    let row = |other: &Report| {
        let base = base.iter().find(|base| base.workload == other.workload)?;
        let ratio = if other.is_about_latency {
            base.median.p50_us / other.median.p50_us
        } else {
            other.median.messages_per_second / base.median.messages_per_second
        };
        let name = other.workload.escape_debug().to_string();
        Some([
            name,
            base.headline(),
            other.headline(),
            format!("{ratio:.1}x"),
            base.processor(),
            other.processor(),
        ])
    };
    let processor = names.map(|name| format!("{name} CPU/message"));
    table(
        ["Workload", names[0], names[1], "Ratio", &processor[0], &processor[1]],
        other.iter().filter_map(row),
    )
}
