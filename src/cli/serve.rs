//! `apogee serve`, `apogee broker` and `apogee namesrv`

use std::fmt::Write as _;
use std::io::Write as _;
use std::net::{IpAddr, SocketAddr};

use anyhow::anyhow;
use tokio::signal::unix::{SignalKind, signal};

use super::options::{BrokerOptions, expecting};
use crate::config::{self, Config, Flush, addresses, units};
use crate::listener::Port;
use crate::remoting::COLD_THREADS;
use crate::server::{self, Ports, Server};

/// Run a name server and a broker
#[derive(clap::Args)]
#[command(after_help = "Examples:
  apogee serve
  apogee serve --listen 0.0.0.0 --allow-anonymous --data-dir /var/lib/apogee
  apogee serve -c broker.conf
  apogee serve --listen 127.0.0.1 --node-id 1 --peers 1=127.0.0.1:9877,2=127.0.0.2:9877,3=127.0.0.3:9877")]
pub struct Serve {
    /// The name server's port
    #[arg(long, value_name = "PORT", default_value_t = Config::NAME_SERVER_PORT)]
    namesrv_port: u16,

    #[command(flatten)]
    options: BrokerOptions,
}

/// Run a broker that registers with name servers, Apogee's or RocketMQ's
#[derive(clap::Args)]
#[command(after_help = "Examples:
  apogee broker -n '10.0.0.1:9876;10.0.0.2:9876' --broker-name broker-b --listen 10.0.0.3 --allow-anonymous
  apogee broker -c broker.conf")]
pub struct Broker {
    /// The name servers, separated by `;` [default: namesrvAddr in the file, or else $NAMESRV_ADDR]
    #[arg(short = 'n', long = "namesrv", value_name = "HOST:PORT", value_parser = expecting(addresses::name_servers))]
    name_servers: Option<List>,

    #[command(flatten)]
    options: BrokerOptions,
}

/// One argument, which clap would take for many if it saw the `Vec`.
type List = Vec<String>;

/// Run a name server for brokers to register with, Apogee's or RocketMQ's
#[derive(clap::Args)]
#[command(after_help = "Examples:
  apogee namesrv
  apogee namesrv --listen 0.0.0.0 --allow-anonymous")]
pub struct Namesrv {
    /// Bind to this address alone
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    listen: IpAddr,

    /// The port
    #[arg(long, value_name = "PORT", default_value_t = Config::NAME_SERVER_PORT)]
    namesrv_port: u16,

    /// Accept clients and brokers without credentials when listening beyond loopback
    #[arg(long)]
    allow_anonymous: bool,
}

impl Serve {
    pub fn run(self) -> anyhow::Result<()> {
        run(self.options.config(Some(self.namesrv_port))?, self.options.check)
    }
}

impl Broker {
    pub fn run(self) -> anyhow::Result<()> {
        let mut config = self.options.config(None)?;
        config.name_servers = self.name_servers.unwrap_or(config.name_servers);
        if let Some(text) = std::env::var("NAMESRV_ADDR").ok().filter(|_| config.name_servers.is_empty()) {
            let parsed = addresses::name_servers(&text);
            config.name_servers =
                parsed.map_err(|expected| anyhow!("NAMESRV_ADDR is {text:?}, but must be {expected}"))?;
        }
        run(config, self.options.check)
    }
}

impl Namesrv {
    pub fn run(self) -> anyhow::Result<()> {
        config::check_exposure(self.listen, self.allow_anonymous)?;
        with_signals(async |signal| {
            let port = Port::bind(SocketAddr::new(self.listen, self.namesrv_port), "--namesrv-port")?;
            greet(vec![("name server", port.address.to_string())]);
            server::serve_names(&port, signal.next()).await;
            Ok(())
        })
    }
}

fn run(config: Config, only_check: bool) -> anyhow::Result<()> {
    config.check()?;
    if only_check {
        return Ok(write!(std::io::stdout(), "{config}")?);
    }
    with_signals(async |signal| {
        let server = Server::start(config.clone()).await?;
        greet(banner(&config, &server.ports));
        server.run(async || signal.next().await).await
    })
}

struct Signals([tokio::signal::unix::Signal; 2]);

impl Signals {
    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
    }
}

fn with_signals(serve: impl AsyncFnOnce(&mut Signals) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_name("network")
        .max_blocking_threads(COLD_THREADS)
        .enable_all()
        .build()?;
    runtime.block_on(async {
        serve(&mut Signals([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?])).await
    })
}

fn greet(lines: Vec<(&str, String)>) {
    let mut text = format!("Apogee {}\n", env!("CARGO_PKG_VERSION"));
    lines
        .iter()
        .for_each(|(label, value)| writeln!(text, "  {label:<13}{value}").expect("a string takes any text"));
    // Nobody may be reading, which is no reason not to serve.
    let _ = std::io::stdout().write_all((text + "Apogee is ready\n").as_bytes());
}

fn banner(config: &Config, Ports { name_server, broker, vip, peers }: &Ports) -> Vec<(&'static str, String)> {
    let (name, cluster) = (&config.settings.broker, &config.settings.cluster);
    let replica = config.replica.as_ref().zip(peers.as_ref());
    let durability = match config.flush {
        Flush::Sync if replica.is_some() => "fsync on a majority of the replicas before each acknowledgement",
        Flush::Sync => "fsync before each acknowledgement",
        Flush::Async => "fsync in the background; a power cut can lose acknowledged messages",
    };
    let lines = [
        ("name server", name_server.as_ref().map(|port| port.address.to_string())),
        ("broker", Some(format!("{} and {}, as {name} in {cluster}", broker.address, vip.address))),
        ("advertised", config.advertise.as_ref().map(ToString::to_string)),
        ("joins", Some(config.name_servers.join(";")).filter(|it| !it.is_empty())),
        (
            "replica",
            replica
                .map(|(replica, port)| format!("node {}, for its peers on {}", replica.number, port.address)),
        ),
        ("data", Some(std::path::absolute(&config.data_dir).unwrap_or_default().display().to_string())),
        ("durability", Some(durability.into())),
        ("retention", Some(units::spell_age(config.settings.retention_ms))),
        ("memory", Some(format!("up to {}", bytesize::ByteSize(config.memory)))),
    ];
    lines.into_iter().filter_map(|(label, value)| Some((label, value?))).collect()
}
