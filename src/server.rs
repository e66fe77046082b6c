//! A name server and a broker in one process.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use apogee_store::disk::OsDisk;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::config::Config;
use crate::engine::{self, Engine, Workers};
use crate::remoting::{self, BrokerAddress, Front, Port};

const MAX_CONNECTIONS: u64 = 100_000;
/// Descriptors that connections may not take, so that the store can always open its files.
const RESERVED_DESCRIPTORS: u64 = 128;
/// How long connections get to finish when the server stops.
const DRAIN: Duration = Duration::from_secs(5);

pub struct Server {
    front: Arc<Front>,
    workers: Workers,
    listeners: [(TcpListener, Port); 3],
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
        let disk = Arc::new(OsDisk::lock(&config.data_dir)?);
        let (engine, workers) = Engine::start(disk.clone(), config.settings.clone(), config.flush)?;
        if let Some(topic) = &config.trace_topic {
            engine.lock().ensure_topic(topic, 1, engine::now())?;
        }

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

        let advertised = config.advertise.as_ref();
        let address = BrokerAddress {
            host: advertised.map(|it| it.host.clone()),
            ip: advertised.and_then(|it| resolve(&it.host)),
            port: advertised.and_then(|it| it.port).unwrap_or(addresses.broker.port()),
        };
        let front = Arc::new(Front { engine, disk, address, complaints: Default::default() });
        let listeners = [(name_server, Port::NameServer), (broker, Port::Broker), (vip, Port::Broker)];
        Ok(Self { front, workers, listeners, addresses })
    }

    /// Serves until `shutdown`, then answers the requests already received and stops.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> anyhow::Result<()> {
        let (tasks, stop) = (TaskTracker::new(), CancellationToken::new());
        let seats = Arc::new(Semaphore::new(connection_limit()));
        for (listener, port) in self.listeners {
            tasks.spawn(remoting::listen(
                listener,
                port,
                self.front.clone(),
                seats.clone(),
                tasks.clone(),
                stop.clone(),
            ));
        }
        let failed = &self.front.engine.failed;
        failed.run_until_cancelled(shutdown).await;
        self.front.engine.lock().begin_stopping();
        stop.cancel();
        tasks.close();
        if tokio::time::timeout(DRAIN, failed.run_until_cancelled(tasks.wait())).await.is_err() {
            tracing::warn!("stopping with {} connections that are not reading their answers", tasks.len());
        }
        self.workers.stop().await
    }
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
fn connection_limit() -> usize {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // If this is refused, the present limit stands.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    descriptors.saturating_sub(RESERVED_DESCRIPTORS).clamp(1, MAX_CONNECTIONS) as usize
}
