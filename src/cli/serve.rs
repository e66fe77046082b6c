//! `apogee serve`

use std::fmt::Write as _;
use std::io::Write as _;
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use tokio::signal::unix::{SignalKind, signal};

use crate::config::{Advertised, Config, Flush, units};
use crate::remoting::COLD_THREADS;
use crate::server::{Addresses, Server};

/// Run the name server and the broker
#[derive(clap::Args)]
#[command(after_help = "Examples:
  apogee serve
  apogee serve --listen 0.0.0.0 --allow-anonymous --data-dir /var/lib/apogee
  apogee serve -c broker.conf")]
pub struct Serve {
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

    /// The name server's port [default: 9876]
    #[arg(long, value_name = "PORT")]
    namesrv_port: Option<u16>,

    /// The broker's port [default: 10911]
    #[arg(long, value_name = "PORT")]
    broker_port: Option<u16>,

    /// The broker's second port, which clients expect 2 below the first [default: 10909]
    #[arg(long, value_name = "PORT")]
    vip_port: Option<u16>,

    /// Print the settings that would apply, and stop
    #[arg(long)]
    check: bool,
}

impl Serve {
    pub fn run(self) -> anyhow::Result<()> {
        let config = self.config()?;
        config.check()?;
        if self.check {
            return Ok(write!(std::io::stdout(), "{config}")?);
        }
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .thread_name("network")
            .max_blocking_threads(COLD_THREADS)
            .enable_all()
            .build()?;
        runtime.block_on(async {
            let (mut terminate, mut interrupt) =
                (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
            let server = Server::start(config.clone())?;
            // Nobody may be reading, which is no reason not to serve.
            let _ = std::io::stdout().write_all(banner(&config, server.addresses).as_bytes());
            let signalled = async {
                tokio::select! {
                    _ = terminate.recv() => {}
                    _ = interrupt.recv() => {}
                }
                tracing::info!("stopping");
            };
            server.run(signalled).await
        })
    }

    fn config(&self) -> anyhow::Result<Config> {
        let mut config = Config::new(super::default_data_dir().unwrap_or_default());
        config.flush = self.flush;
        config.allow_anonymous = self.allow_anonymous;
        if let Some(path) = &self.config {
            let file = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            for notice in config.apply_broker_conf(&file).with_context(|| path.display().to_string())? {
                tracing::warn!("{}: {notice}", path.display());
            }
        }
        config.data_dir = self.data_dir.clone().unwrap_or(config.data_dir);
        config.listen = self.listen.unwrap_or(config.listen);
        config.advertise = self.advertise.clone().or(config.advertise);
        config.name_server_port = self.namesrv_port.unwrap_or(config.name_server_port);
        config.broker_port = self.broker_port.unwrap_or(config.broker_port);
        config.vip_port = self.vip_port;
        config.settings.retention_ms = self.retention.unwrap_or(config.settings.retention_ms);
        config.least_free = self.min_free;
        config.memory = self.memory.unwrap_or(config.memory);
        ensure!(!config.data_dir.as_os_str().is_empty(), "this user has no data directory; pass --data-dir");
        Ok(config)
    }
}

fn expecting<T>(parse: fn(&str) -> Result<T, &'static str>) -> impl Fn(&str) -> Result<T, String> + Clone {
    move |text| parse(text).map_err(|expected| format!("expected {expected}"))
}

fn banner(config: &Config, Addresses { name_server, broker, vip }: Addresses) -> String {
    let (name, cluster) = (&config.settings.broker, &config.settings.cluster);
    let mut text = format!("Apogee {}\n", env!("CARGO_PKG_VERSION"));
    let mut line =
        |label: &str, value: String| writeln!(text, "  {label:<13}{value}").expect("a string takes any text");
    line("name server", name_server.to_string());
    line("broker", format!("{broker} and {vip}, as {name} in {cluster}"));
    if let Some(advertised) = &config.advertise {
        line("advertised", advertised.to_string());
    }
    line("data", std::path::absolute(&config.data_dir).unwrap_or_default().display().to_string());
    line(
        "durability",
        match config.flush {
            Flush::Sync => "fsync before each acknowledgement".into(),
            Flush::Async => "fsync in the background; a power cut can lose acknowledged messages".into(),
        },
    );
    line("retention", units::spell_age(config.settings.retention_ms));
    line("memory", format!("up to {}", bytesize::ByteSize(config.memory)));
    text + "Apogee is ready\n"
}
