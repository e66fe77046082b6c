//! RocketMQ's `broker.conf`.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use anyhow::{anyhow, bail};
use apogee_broker::{Permission, limits, names};
use java_properties::PropertiesIter;

use super::unhonoured::Unhonoured;
use super::{Config, addresses, units};

impl Config {
    /// Applies the file's keys, in any letter case, and gives a line for each thing that the operator
    /// might expect of the file and will not get.
    pub fn apply_broker_conf(&mut self, file: &[u8]) -> anyhow::Result<Vec<String>> {
        // Editors save a byte order mark, which this takes off.
        let (text, _, _) = encoding_rs::UTF_8.decode(file);
        let mut pairs: Vec<(String, String)> = Vec::new();
        PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8).read_into(|key, value| {
            // As in Java, the last of a repeated key counts.
            pairs.retain(|(earlier, _)| !earlier.eq_ignore_ascii_case(key.trim()));
            pairs.push((key.trim().into(), value.trim().into()));
        })?;

        let (mut trace, mut unhonoured) = (TraceTopic::default(), Unhonoured::default());
        for (key, value) in &pairs {
            if key.is_empty()
                || !key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
            {
                bail!("{key:?} is not a key; write `key=value` in plain ASCII, and begin a comment with #");
            }
            let honoured = (self.honour(&key.to_ascii_lowercase(), value, &mut trace))
                .map_err(|expected| anyhow!("{key} is {value:?}, but must be {expected}"))?;
            if !honoured {
                unhonoured.add(key, value)?;
            }
        }
        self.settings.trace_topic =
            trace.enabled.then(|| trace.name.unwrap_or_else(|| names::TRACE_TOPIC.into()));
        Ok(unhonoured.notices(self.flush))
    }

    /// Says whether the key is one of ours. The error says what its value should have been.
    fn honour(&mut self, key: &str, value: &str, trace: &mut TraceTopic) -> Result<bool, String> {
        let settings = &mut self.settings;
        match key {
            "brokerclustername" => settings.cluster = name(value)?,
            "brokername" => settings.broker = name(value)?,
            // With a name server of its own, joining another cluster would be a surprise.
            "namesrvaddr" if self.name_server_port.is_none() => {
                self.name_servers = addresses::name_servers(value)?
            }
            "regionid" => settings.region = name(value)?,
            "brokerip1" => self.advertise = Some(value.parse()?),
            "bindaddress" => self.listen = value.parse().map_err(|_| "an IP address")?,
            "listenport" => self.broker_port = number(value, Self::VIP_PORT_GAP + 1..=u16::MAX)?,
            "storepathrootdir" => self.data_dir = path(value)?.into(),
            "brokerpermission" => settings.permission = Permission(number(value, 0..=7)?),
            "autocreatetopicenable" => settings.auto_create_topics = boolean(value)?,
            "autocreatesubscriptiongroup" => settings.auto_create_groups = boolean(value)?,
            "defaulttopicqueuenums" => {
                settings.auto_created_queues = number(value, 1..=limits::QUEUES_PER_TOPIC)?
            }
            "maxmessagesize" => settings.max_body_bytes = number(value, 1..=limits::BODY_BYTES)?,
            "filereservedtime" => {
                settings.retention_ms = units::hours_ms(value)
                    .or_else(|_| units::age_ms(value))
                    .map_err(|_| "a whole number of hours, a time with its unit such as 90m, or `forever`")?
            }
            "messagedelaylevel" => settings.delay_levels = value.parse()?,
            "newtopicperiodseconds" => {
                settings.new_topic_period_ms = u64::from(number(value, 0..=u32::MAX)?) * 1000
            }
            "transactiontimeout" => settings.first_check_ms = number(value, 1..=limits::DELAY_MS)?,
            "transactioncheckinterval" => settings.check_interval_ms = number(value, 10..=limits::DELAY_MS)?,
            "transactioncheckmax" => settings.max_checks = number(value, 0..=1_000_000)?,
            // RocketMQ's switches for what is always on here.
            "enablepropertyfilter" | "recallmessageenable" | "timerwheelenable" => {
                return Ok(boolean(value)?);
            }
            "traceon" => settings.trace_on = boolean(value)?,
            "tracetopicenable" => trace.enabled = boolean(value)?,
            "msgtracetopicname" => {
                trace.name =
                    Some(names::check_topic(value).map(|()| value.into()).map_err(|_| "a legal topic name")?)
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

/// The settings that the file can make, as a file that makes them.
impl fmt::Display for Config {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (settings, name_servers) =
            (&self.settings, Some(self.name_servers.join(";")).filter(|it| !it.is_empty()));
        let pairs: [(&str, Option<&dyn fmt::Display>); _] = [
            ("brokerClusterName", Some(&settings.cluster)),
            ("brokerName", Some(&settings.broker)),
            ("namesrvAddr", name_servers.as_ref().map(|it| it as _)),
            ("regionId", Some(&settings.region)),
            ("brokerIP1", self.advertise.as_ref().map(|it| it as _)),
            ("bindAddress", Some(&self.listen)),
            ("listenPort", Some(&self.broker_port)),
            ("storePathRootDir", Some(&self.data_dir.display())),
            ("brokerPermission", Some(&settings.permission.0)),
            ("autoCreateTopicEnable", Some(&settings.auto_create_topics)),
            ("autoCreateSubscriptionGroup", Some(&settings.auto_create_groups)),
            ("defaultTopicQueueNums", Some(&settings.auto_created_queues)),
            ("maxMessageSize", Some(&settings.max_body_bytes)),
            ("fileReservedTime", Some(&units::spell_age(settings.retention_ms))),
            ("messageDelayLevel", Some(&settings.delay_levels)),
            ("newTopicPeriodSeconds", Some(&(settings.new_topic_period_ms / 1000))),
            ("transactionTimeOut", Some(&settings.first_check_ms)),
            ("transactionCheckInterval", Some(&settings.check_interval_ms)),
            ("transactionCheckMax", Some(&settings.max_checks)),
            ("traceOn", Some(&settings.trace_on)),
            ("traceTopicEnable", Some(&settings.trace_topic.is_some())),
            ("msgTraceTopicName", settings.trace_topic.as_ref().map(|it| it as _)),
        ];
        pairs
            .iter()
            .try_for_each(|(key, value)| value.map_or(Ok(()), |value| writeln!(formatter, "{key}={value}")))
    }
}

#[derive(Default)]
struct TraceTopic {
    enabled: bool,
    name: Option<String>,
}

/// These travel in properties, handles and hand-parsed JSON, where other characters have meanings.
pub fn name(value: &str) -> Result<String, &'static str> {
    let legal = |c: char| c.is_alphanumeric() || "._-".contains(c);
    let valid = (1..=127).contains(&value.len()) && value.chars().all(legal);
    valid.then(|| value.into()).ok_or(
        "1 to 127 letters, digits, dots, hyphens and underscores, with any comment on a line of its own",
    )
}

fn path(value: &str) -> Result<&str, &'static str> {
    let garbled = value.is_empty() || value.contains(char::REPLACEMENT_CHARACTER);
    let decorated = value.starts_with(['"', '\'', '~', '$']) || value.contains(" #");
    (!garbled && !decorated)
        .then_some(value)
        .ok_or("a path in UTF-8, with no quotes, variables, `~` or comment")
}

fn boolean(value: &str) -> Result<bool, &'static str> {
    value.to_ascii_lowercase().parse().map_err(|_| "true or false")
}

fn number<T: FromStr + PartialOrd + fmt::Display>(
    value: &str,
    range: RangeInclusive<T>,
) -> Result<T, String> {
    let expected = || format!("a whole number from {} to {}", range.start(), range.end());
    value.parse().ok().filter(|number| range.contains(number)).ok_or_else(expected)
}
