//! A name server and a broker in one process.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use apogee_broker::Settings;
use apogee_store::disk::OsDisk;
use apogee_store::{Disk, StoreError};
use bytesize::ByteSize;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::config::Config;
use crate::engine::{self, Engine, Sizes, Workers};
use crate::memory;
use crate::remoting::{self, BrokerAddress, Budget, Front, Port};

/// Descriptors that connections may not take, so that the store can always open its files.
const RESERVED_DESCRIPTORS: u64 = 128;
/// How long connections get to finish when the server stops.
const DRAIN: Duration = Duration::from_secs(5);
/// A disk that spoils the indexes more often than this is for an operator to look at.
const MOST_REBUILDS: usize = 3;

pub struct Server {
    config: Config,
    disk: Arc<OsDisk>,
    engine: Arc<Engine>,
    workers: Workers,
    listeners: [(Arc<TcpListener>, Port); 3],
    pub addresses: Addresses,
}

#[derive(Debug, Clone, Copy)]
pub struct Addresses {
    pub name_server: SocketAddr,
    pub broker: SocketAddr,
    /// The broker's second port, which some clients use for everything but pulls and heartbeats.
    pub vip: SocketAddr,
}

impl Server {
    /// Recovers the store and binds the ports. Clients can connect as soon as this returns.
    /// It must be called within a runtime.
    pub fn start(config: Config) -> anyhow::Result<Self> {
        config.check()?;
        if let Some(limit) = memory::limit().filter(|&limit| limit < config.memory) {
            let (budget, limit) = (ByteSize(config.memory), ByteSize(limit));
            tracing::warn!(
                "under load the broker may use {budget} of memory, but this machine or container has {limit}"
            );
        }
        let disk = Arc::new(OsDisk::lock(&config.data_dir)?);
        let (engine, workers) = start_engine(&config, disk.clone())?;

        let bind = |port, flag| {
            let address = SocketAddr::new(config.listen, port);
            bind(address)
                .with_context(|| format!("cannot listen on {address}; stop what uses it, or change {flag}"))
        };
        let (name_server, broker) =
            (bind(config.name_server_port, "--namesrv-port")?, bind(config.broker_port, "--broker-port")?);
        let vip = bind(config.vip_port(), "--vip-port")?;
        let addresses = Addresses {
            name_server: name_server.local_addr()?,
            broker: broker.local_addr()?,
            vip: vip.local_addr()?,
        };

        let listeners = [(name_server, Port::NameServer), (broker, Port::Broker), (vip, Port::Broker)];
        let listeners = listeners.map(|(listener, port)| (Arc::new(listener), port));
        Ok(Self { config, disk, engine, workers, listeners, addresses })
    }

    /// Serves until `shutdown`, then answers the requests already received and stops.
    pub async fn run(mut self, shutdown: impl Future<Output = ()>) -> anyhow::Result<()> {
        let (mut shutdown, mut rebuilds) = (std::pin::pin!(shutdown), 0);
        loop {
            let is_shut_down = self.serve(&mut shutdown).await;
            match self.workers.stop().await {
                Err(error @ StoreError::Index { .. }) if !is_shut_down && rebuilds < MOST_REBUILDS => {
                    tracing::error!("closing all connections for a while: {error}");
                }
                outcome => {
                    return outcome
                        .context("stopped, because the store failed; all that was acknowledged is kept");
                }
            }
            drop(self.engine);
            (self.engine, self.workers) = start_engine(&self.config, self.disk.clone())?;
            rebuilds += 1;
        }
    }

    /// Says whether it was `shutdown` that ended it, and not a failure of the store.
    async fn serve(&self, shutdown: impl Future<Output = ()>) -> bool {
        let advertised = self.config.advertise.as_ref();
        let address = BrokerAddress {
            host: advertised.map(|it| it.host.clone()),
            ip: advertised.and_then(|it| resolve(&it.host)),
            port: advertised.and_then(|it| it.port).unwrap_or(self.addresses.broker.port()),
        };
        let (engine, disk) = (self.engine.clone(), self.disk.clone());
        let budget = Budget::new(self.config.memory, spare_descriptors());
        let front = Arc::new(Front { engine, disk, address, budget, complaints: Default::default() });

        let (tasks, stop) = (TaskTracker::new(), CancellationToken::new());
        for (listener, port) in self.listeners.clone() {
            tasks.spawn(remoting::listen(listener, port, front.clone(), tasks.clone(), stop.clone()));
        }
        let is_shut_down = self.engine.failed.run_until_cancelled(shutdown).await.is_some();
        self.engine.lock().begin_stopping(engine::now());
        stop.cancel();
        tasks.close();
        if tokio::time::timeout(DRAIN, tasks.wait()).await.is_err() {
            tracing::warn!("stopping with {} connections that are not reading their answers", tasks.len());
        }
        is_shut_down
    }
}

fn start_engine(config: &Config, disk: Arc<OsDisk>) -> anyhow::Result<(Arc<Engine>, Workers)> {
    let space = disk.space().with_context(|| format!("cannot measure {}", config.data_dir.display()))?;
    let sizes = Sizes::new(space.capacity, config.memory, config.least_free);
    let settings = Arc::new(Settings { state_bytes: config.memory / 64, ..config.settings.clone() });
    let opened = Engine::open(disk, settings, config.flush, sizes, Box::new(engine::now))?;
    let engine = opened.engine.clone();
    if let Some(topic) = &config.trace_topic {
        engine.lock().ensure_topic(topic, 1, engine::now())?;
    }
    Ok((engine, Workers::start(opened, config.flush)?))
}

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    // After a restart, all clients come back at once.
    socket.listen(4096)
}

/// A name that only clients can resolve is fine for routes; records then get the address reached.
fn resolve(host: &str) -> Option<Ipv4Addr> {
    (host, 0).to_socket_addrs().ok()?.find_map(|address| match address.ip() {
        IpAddr::V4(ip) => Some(ip),
        IpAddr::V6(_) => None,
    })
}

/// Takes all the descriptors that the system allows, which is often far more than its default.
fn spare_descriptors() -> u64 {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // If this is refused, the present limit stands.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    descriptors.saturating_sub(RESERVED_DESCRIPTORS)
}
