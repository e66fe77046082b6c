//! How a server is set up. Defaults come first, then `broker.conf`, then the command line.

pub(crate) mod addresses;
mod broker_conf;
mod unhonoured;
pub(crate) mod units;

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{bail, ensure};
use apogee_broker::Settings;
use bytesize::ByteSize;

pub(crate) use broker_conf::name;

use crate::{memory, replica};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Config {
    pub data_dir: PathBuf,
    pub listen: IpAddr,
    pub advertise: Option<Advertised>,
    pub allow_anonymous: bool,
    pub flush: Flush,
    /// The budget, in bytes.
    pub memory: u64,
    /// With fewer bytes free, sends are refused. Without this, it follows from the disk's size.
    pub least_free: Option<u64>,
    /// Without one, the process is only a broker.
    pub name_server_port: Option<u16>,
    /// To register with.
    pub name_servers: Vec<String>,
    pub replica: Option<replica::Options>,
    /// How long a leader that is stopping goes on relaying.
    pub linger: Duration,
    pub broker_port: u16,
    pub vip_port: Option<u16>,
    pub settings: Settings,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Flush {
    /// Acknowledge a message once it is on disk
    Sync,
    /// Acknowledge once the kernel has it: safe from a crash of Apogee, not from a power cut
    Async,
}

impl Config {
    /// Clients look for the second port this far below the first.
    pub const VIP_PORT_GAP: u16 = 2;
    pub const NAME_SERVER_PORT: u16 = 9876;

    pub fn new(data_dir: PathBuf) -> Self {
        Self {
            data_dir,
            listen: Ipv4Addr::LOCALHOST.into(),
            advertise: None,
            allow_anonymous: false,
            flush: Flush::Sync,
            memory: memory::usual_budget(),
            least_free: None,
            name_server_port: Some(Self::NAME_SERVER_PORT),
            name_servers: Vec::new(),
            replica: None,
            // Clients refresh their routes every 30 s.
            linger: Duration::from_secs(35),
            broker_port: 10911,
            vip_port: None,
            settings: Settings::default(),
        }
    }

    /// Refuses a set-up that would be unsafe or misleading.
    pub fn check(&self) -> anyhow::Result<()> {
        check_exposure(self.listen, self.allow_anonymous)?;
        self.replica.iter().try_for_each(|replica| self.check_replica(replica))?;
        ensure!(
            self.name_server_port.is_some() || !self.name_servers.is_empty(),
            "a broker needs a name server; pass -n HOST:PORT, or run `apogee serve`, which has its own"
        );
        ensure!(
            self.memory >= memory::LEAST_BUDGET,
            "--memory must be at least {}",
            ByteSize(memory::LEAST_BUDGET)
        );
        ensure!(
            !self.data_dir.join("commitlog").exists(),
            "{} holds a RocketMQ store, whose messages Apogee cannot read; \
             give Apogee a directory of its own with --data-dir",
            self.data_dir.display()
        );
        Ok(())
    }

    fn check_replica(&self, replica: &replica::Options) -> anyhow::Result<()> {
        let number = replica.number;
        let Some((host, _)) = self.own_peer_address() else {
            bail!("--peers does not list this node; add {number}=HOST:PORT, or correct --node-id");
        };
        ensure!(
            self.flush == Flush::Sync,
            "--flush async cannot be used with --peers: a replica that forgot what it had confirmed could lose \
             acknowledged messages; leave it out"
        );
        let is_loopback = self.listen.to_canonical().is_loopback();
        ensure!(
            !is_loopback || addresses::ip(host).is_none_or(|ip| ip == self.listen),
            "--peers has node {number} at {host}, but it would listen on {}; pass --listen {host}",
            self.listen
        );
        ensure!(
            is_loopback || !replica.secret.0.is_empty(),
            "beyond loopback, nodes must prove themselves to each other; give all of them one --peer-secret-file, \
             such as `head -c 32 /dev/urandom | base64` makes"
        );
        Ok(())
    }

    /// The host and the port at which other replicas reach this one.
    pub fn own_peer_address(&self) -> Option<(&str, u16)> {
        let replica = self.replica.as_ref()?;
        let (host, port) = replica.peers.get(&replica.number)?.rsplit_once(':')?;
        Some((host, port.parse().ok()?))
    }

    pub fn vip_port(&self) -> u16 {
        self.vip_port.unwrap_or(self.broker_port.saturating_sub(Self::VIP_PORT_GAP))
    }
}

pub fn check_exposure(listen: IpAddr, allow_anonymous: bool) -> anyhow::Result<()> {
    ensure!(
        listen.to_canonical().is_loopback() || allow_anonymous,
        "listening on {listen} would let anyone who can reach it send, consume and change topics; \
         pass --allow-anonymous to accept that, or listen on 127.0.0.1"
    );
    Ok(())
}

/// The broker's address as routes give it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Advertised {
    /// An IPv6 address has its brackets.
    pub host: String,
    /// For when the broker's port is mapped to another.
    pub port: Option<u16>,
}

impl FromStr for Advertised {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "a host name or address that clients can dial, with or without `:port`";
        let (host, port) = match text.rsplit_once(':') {
            _ if text.parse::<Ipv6Addr>().is_ok() => (text, None),
            Some((host, port)) if !text.ends_with(']') => (host, Some(port.parse().map_err(|_| EXPECTED)?)),
            _ => (text, None),
        };
        let is_name = !host.is_empty()
            && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
        match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(ip) if ip.is_unspecified() => Err(EXPECTED),
            Ok(IpAddr::V6(ip)) => Ok(Self { host: format!("[{ip}]"), port }),
            _ if is_name => Ok(Self { host: host.into(), port }),
            _ => Err(EXPECTED),
        }
    }
}

impl fmt::Display for Advertised {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.host)?;
        self.port.map_or(Ok(()), |port| write!(formatter, ":{port}"))
    }
}
