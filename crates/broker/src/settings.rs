//! What an operator can choose.

use std::fmt;
use std::str::FromStr;

use crate::error::refuse;
use crate::{Permission, Refusal, limits};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settings {
    pub cluster: String,
    pub broker: String,
    /// Narrows every topic's own permission.
    pub permission: Permission,
    pub auto_create_topics: bool,
    pub auto_create_groups: bool,
    /// The most queues that a producer can ask for when its send creates a topic.
    pub auto_created_queues: u32,
    pub max_body_bytes: usize,
    pub delay_levels: DelayLevels,
    /// How long messages are kept, in a topic that does not say.
    pub retention_ms: u64,
    /// The most that the state may come to as a checkpoint encodes it. In memory it is several times that.
    pub state_bytes: u64,
    /// How long after its first subscriber a topic is still read from its start by new groups.
    pub new_topic_period_ms: u64,
    /// How long a transaction may be undecided before its producers are asked, and then between checks.
    pub first_check_ms: u64,
    pub check_interval_ms: u64,
    /// After this many checks have reached a producer, the transaction is parked.
    pub max_checks: u32,
    /// Whether clients that have tracing on should write traces.
    pub trace_on: bool,
    /// Created at the start, so that clients can write traces while auto-creation is off.
    pub trace_topic: Option<String>,
    pub region: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cluster: "DefaultCluster".into(),
            broker: "broker-a".into(),
            permission: Permission::READ_WRITE,
            auto_create_topics: true,
            auto_create_groups: true,
            auto_created_queues: 8,
            max_body_bytes: 4 << 20,
            delay_levels: "1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h"
                .parse()
                .expect("valid levels"),
            retention_ms: 72 * 3_600_000,
            state_bytes: 128 << 20,
            new_topic_period_ms: 3_600_000,
            first_check_ms: 6000,
            check_interval_ms: 30_000,
            max_checks: 15,
            trace_on: true,
            trace_topic: None,
            region: "DefaultRegion".into(),
        }
    }
}

impl Settings {
    /// The limit holds for one message, and for a batch as a whole.
    pub fn check_body(&self, body: &[u8]) -> Result<(), Refusal> {
        let (size, limit) = (body.len(), self.max_body_bytes);
        if size > limit {
            refuse!(
                BadMessage,
                "the body has {size} bytes, over the limit of {limit}; send less, or raise maxMessageSize"
            );
        }
        Ok(())
    }

    pub fn trace_on_text(&self) -> &'static str {
        if self.trace_on { "true" } else { "false" }
    }
}

/// The delays that a message or a retry can name by number. There is at least one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DelayLevels(Vec<u64>);

impl DelayLevels {
    /// Levels count from 1, and one past the last means the last.
    pub(crate) fn delay_ms(&self, level: u64) -> u64 {
        self.0[level.clamp(1, self.0.len() as u64) as usize - 1]
    }
}

impl FromStr for DelayLevels {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |level: &str| {
            let (count, unit_ms) =
                UNITS.into_iter().find_map(|(unit, ms)| Some((level.strip_suffix(unit)?, ms)))?;
            count.parse::<u64>().ok()?.checked_mul(unit_ms).filter(|&ms| ms <= limits::DELAY_MS)
        };
        let levels: Option<Vec<_>> = text.to_ascii_lowercase().split_whitespace().map(parse).collect();
        (levels.filter(|levels| !levels.is_empty()).map(Self))
            .ok_or("delays of up to 400 days separated by spaces, such as `1s 30s 5m 2h 1d`")
    }
}

const UNITS: [(char, u64); 4] = [('d', 86_400_000), ('h', 3_600_000), ('m', 60_000), ('s', 1000)];

impl fmt::Display for DelayLevels {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let spell = |ms: &u64| {
            let (unit, unit_ms) =
                UNITS.into_iter().find(|(_, unit_ms)| ms.is_multiple_of(*unit_ms)).expect("whole seconds");
            format!("{}{unit}", ms / unit_ms)
        };
        formatter.write_str(&self.0.iter().map(spell).collect::<Vec<_>>().join(" "))
    }
}
