//! The options of a broker.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};

use crate::config::{self, Advertised, Config, Flush, addresses, units};
use crate::replica::{self, Number, Secret};

/// Whoever hears a handshake can try secrets against it at leisure.
const LEAST_SECRET_BYTES: usize = 16;

#[derive(clap::Args)]
pub struct BrokerOptions {
    /// Where to keep messages [default: `apogee` in the user's data directory]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// Bind every port to this address alone [default: 127.0.0.1]
    #[arg(long, value_name = "IP")]
    listen: Option<IpAddr>,

    /// The broker's address in routes [default: the address that each client reached]
    #[arg(long, value_name = "HOST[:PORT]", value_parser = expecting(str::parse::<Advertised>))]
    advertise: Option<Advertised>,

    /// Accept clients without credentials when listening beyond loopback
    #[arg(long)]
    allow_anonymous: bool,

    /// When a message is acknowledged
    #[arg(long, value_enum, default_value_t = Flush::Sync)]
    flush: Flush,

    /// How long messages are kept, unless their topic says otherwise [default: 72h]
    #[arg(long, value_name = "TIME", value_parser = expecting(units::age_ms))]
    retention: Option<u64>,

    /// Refuse sends when the disk has less free than this [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = expecting(units::bytes))]
    min_free: Option<u64>,

    /// The most memory to use [default: half of the machine's or the container's, up to 4GiB]
    #[arg(long, value_name = "SIZE", value_parser = expecting(units::bytes))]
    memory: Option<u64>,

    /// RocketMQ's broker.conf; options on the command line override it
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// The broker's port [default: 10911]
    #[arg(long, value_name = "PORT")]
    broker_port: Option<u16>,

    /// The broker's second port, which clients expect 2 below the first [default: 10909]
    #[arg(long, value_name = "PORT")]
    vip_port: Option<u16>,

    /// The name that its replicas share, and no other broker has [default: broker-a]
    #[arg(long, value_name = "NAME", value_parser = expecting(config::name))]
    broker_name: Option<String>,

    /// Print the settings that would apply, and stop
    #[arg(long)]
    pub check: bool,

    /// Which of the peers this is
    #[arg(long, value_name = "ID", requires = "peers", help_heading = REPLICAS)]
    node_id: Option<Number>,

    /// Every replica, this one included, with the address of its port for peers
    #[arg(long, value_name = "ID=HOST:PORT,...", requires = "node_id", help_heading = REPLICAS)]
    #[arg(value_parser = expecting(addresses::peers))]
    peers: Option<BTreeMap<Number, String>>,

    /// How long a leader that is told to stop goes on relaying [default: 35s]
    #[arg(long, value_name = "TIME", requires = "peers", help_heading = REPLICAS)]
    #[arg(value_parser = humantime::parse_duration)]
    linger: Option<Duration>,

    #[command(flatten, next_help_heading = REPLICAS)]
    secret: SecretOption,
}

const REPLICAS: &str = "Replicas";

#[derive(clap::Args)]
pub struct SecretOption {
    /// A file with the secret that all replicas share; needed beyond loopback
    #[arg(long, value_name = "FILE", env = "APOGEE_PEER_SECRET_FILE", global = true)]
    peer_secret_file: Option<PathBuf>,
}

impl SecretOption {
    pub fn read(&self) -> anyhow::Result<Secret> {
        let Some(path) = &self.peer_secret_file else { return Ok(Secret::default()) };
        let text = std::fs::read_to_string(path)
            .with_context(|| format!("cannot read {} as text", path.display()))?;
        let secret = text.trim_start_matches('\u{feff}').trim();
        ensure!(
            secret.len() >= LEAST_SECRET_BYTES,
            "the secret in {} is under {LEAST_SECRET_BYTES} characters; `head -c 32 /dev/urandom | base64` makes one",
            path.display()
        );
        Ok(Secret(secret.into()))
    }
}

impl BrokerOptions {
    pub fn config(&self, name_server_port: Option<u16>) -> anyhow::Result<Config> {
        let mut config = Config::new(super::default_data_dir(self.node_id).unwrap_or_default());
        (config.flush, config.allow_anonymous) = (self.flush, self.allow_anonymous);
        config.name_server_port = name_server_port;
        if let Some((number, peers)) = self.node_id.zip(self.peers.clone()) {
            config.replica = Some(replica::Options::new(number, peers, self.secret.read()?));
        }
        config.listen =
            config.own_peer_address().and_then(|(host, _)| addresses::ip(host)).unwrap_or(config.listen);
        if let Some(path) = &self.config {
            let file = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            for notice in config.apply_broker_conf(&file).with_context(|| path.display().to_string())? {
                tracing::warn!("{}: {notice}", path.display());
            }
        }
        config.data_dir = self.data_dir.clone().unwrap_or(config.data_dir);
        config.listen = self.listen.unwrap_or(config.listen);
        config.advertise = self.advertise.clone().or(config.advertise);
        config.settings.broker = self.broker_name.clone().unwrap_or(config.settings.broker);
        config.linger = self.linger.unwrap_or(config.linger);
        config.broker_port = self.broker_port.unwrap_or(config.broker_port);
        config.vip_port = self.vip_port;
        config.settings.retention_ms = self.retention.unwrap_or(config.settings.retention_ms);
        config.least_free = self.min_free;
        config.memory = self.memory.unwrap_or(config.memory);
        ensure!(!config.data_dir.as_os_str().is_empty(), "this user has no data directory; pass --data-dir");
        Ok(config)
    }
}

pub fn expecting<T>(
    parse: fn(&str) -> Result<T, &'static str>,
) -> impl Fn(&str) -> Result<T, String> + Clone {
    move |text| parse(text).map_err(|expected| format!("expected {expected}"))
}
