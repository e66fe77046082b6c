//! A broker, a name server, or both, in one process.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use anyhow::{Context, bail};
use apogee_broker::Settings;
use apogee_store::disk::OsDisk;
use apogee_store::{Disk, StoreError};
use bytesize::ByteSize;
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::duty::Post;
use crate::engine::{self, Engine, Setup, Sizes, Workers};
use crate::listener::{self, Connections, Port};
use crate::memory;
use crate::remoting::{self, Budget, Front, NameServer};
use crate::replica::host::Host;
use crate::replica::{self, Replica};
use crate::routes::announcer::{self, Setback};
use crate::routes::{BrokerAddress, LocalBroker};

/// A disk that spoils the indexes more often than this is for an operator to look at.
const MOST_REBUILDS: usize = 3;
/// Connections between nodes have seats of their own, so that clients cannot crowd them out.
const PEER_SEATS: u64 = 4096;

pub struct Server {
    config: Config,
    disk: Arc<OsDisk>,
    pub ports: Ports,
    running: Running,
}

pub struct Ports {
    pub name_server: Option<Port>,
    pub broker: Port,
    /// The broker's second port, which some clients use for everything but pulls and heartbeats.
    pub vip: Port,
    pub peers: Option<Port>,
}

/// A broker from one opening of its store to the next.
struct Running {
    broker: Arc<LocalBroker>,
    ended: CancellationToken,
    driver: Driver,
}

enum Driver {
    Single(Workers),
    Replica(JoinHandle<anyhow::Result<()>>),
}

impl Server {
    /// Binds the ports and recovers the store. Clients can connect as soon as this returns.
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        config.check()?;
        if let Some(limit) = memory::limit().filter(|&limit| limit < config.memory) {
            let (budget, limit) = (ByteSize(config.memory), ByteSize(limit));
            tracing::warn!(
                "under load the broker may use {budget} of memory, but this machine or container has {limit}"
            );
        }
        let disk = Arc::new(OsDisk::lock(&config.data_dir)?);
        let bind = |port, flag| Port::bind(SocketAddr::new(config.listen, port), flag);
        let ports = Ports {
            name_server: config.name_server_port.map(|port| bind(port, "--namesrv-port")).transpose()?,
            broker: bind(config.broker_port, "--broker-port")?,
            vip: bind(config.vip_port(), "--vip-port")?,
            peers: config.own_peer_address().map(|(_, port)| bind(port, "--peers")).transpose()?,
        };
        let running = Running::start(&config, disk.clone(), &ports)?;
        // A replica cannot tell a rival from its own peers until it has heard from them.
        for name_server in config.name_servers.iter().filter(|_| config.replica.is_none()) {
            if let Err(Setback::NameIsHeld(text)) = announcer::check_name(&running.broker, name_server).await
            {
                running.stop().await?;
                bail!("cannot join name server {name_server}: {text}");
            }
        }
        Ok(Self { config, disk, ports, running })
    }

    /// Serves until a signal, then answers the requests already received and stops.
    pub async fn run(mut self, mut signal: impl AsyncFnMut()) -> anyhow::Result<()> {
        for rebuilds in 0.. {
            let is_signalled = self.serve(&mut signal).await;
            let Err(error) = self.running.stop().await else { break };
            let needs_rebuild = matches!(error.downcast_ref(), Some(StoreError::Index { .. }));
            if !needs_rebuild || is_signalled || rebuilds == MOST_REBUILDS {
                return Err(error.context("stopped; all that was acknowledged is kept"));
            }
            tracing::error!("closing all connections for a while: {error}");
            self.running = Running::start(&self.config, self.disk.clone(), &self.ports)?;
        }
        Ok(())
    }

    /// Says whether it was a signal that ended it, and not a failure.
    async fn serve(&self, signal: &mut impl AsyncFnMut()) -> bool {
        let Running { broker, ended, .. } = &self.running;
        // A relayed client takes two.
        let descriptors = listener::spare_descriptors() / if broker.replica.is_some() { 2 } else { 1 };
        let budget = Arc::new(Budget::new(self.config.memory, descriptors));
        let front = Arc::new(Front {
            broker: broker.clone(),
            budget: budget.clone(),
            complaints: Default::default(),
        });
        let (clients, peers) = (Connections::default(), Connections::default());
        for port in [&self.ports.broker, &self.ports.vip] {
            let front = front.clone();
            clients.accept(port, budget.clone(), move |stream, stop| {
                remoting::serve(stream, None, front.clone(), stop)
            });
        }
        if let Some(port) = &self.ports.name_server {
            let name_server = NameServer::new(Some(broker.clone()), budget.clone());
            clients.accept(port, budget, move |stream, stop| name_server.clone().serve(stream, stop));
        }
        if let Some(port) = &self.ports.peers {
            let (seats, clients) = (Arc::new(Budget::new(self.config.memory, PEER_SEATS)), clients.clone());
            peers.accept(port, seats, move |stream, stop| {
                admit_peer(stream, front.clone(), clients.clone(), stop)
            });
        }
        for name_server in &self.config.name_servers {
            clients.beside(announcer::announce(broker.clone(), name_server.clone()));
        }

        let is_signalled = ended.run_until_cancelled(signal()).await.is_some();
        if let Some(replica) = broker.replica.as_ref().filter(|_| is_signalled) {
            tokio::select! {
                _ = ended.run_until_cancelled(replica.leave(self.config.linger)) => {}
                () = signal() => {}
            }
        }
        broker
            .post
            .tenure()
            .into_iter()
            .for_each(|tenure| tenure.engine.lock().begin_stopping(engine::now()));
        // The last answers need a quorum.
        clients.stop().await;
        peers.stop().await;
        is_signalled
    }
}

async fn admit_peer(mut stream: TcpStream, front: Arc<Front>, clients: Connections, stop: CancellationToken) {
    let (Some(replica), Ok(from), Ok(())) =
        (&front.broker.replica, stream.peer_addr(), stream.set_nodelay(true))
    else {
        return;
    };
    let from = from.ip().to_canonical().to_string();
    if let Some(Some(origin)) = stop.run_until_cancelled(replica.admit(&mut stream, &from)).await {
        let budget = front.budget.clone();
        clients.adopt(&budget, |stop| remoting::serve(stream, Some(origin), front, stop));
    }
}

impl Running {
    fn start(config: &Config, disk: Arc<OsDisk>, ports: &Ports) -> anyhow::Result<Self> {
        let directory = config.data_dir.display();
        let space = disk.space().with_context(|| format!("cannot measure {directory}"))?;
        let settings = Arc::new(Settings { state_bytes: config.memory / 64, ..config.settings.clone() });
        let sizes = Sizes::new(space.capacity, config.memory, config.least_free);
        let setup =
            Setup { settings: settings.clone(), flush: config.flush, sizes, clock: Arc::new(engine::now) };
        let address = broker_address(config, ports);

        let (post, replica, ended, driver) = if let Some(options) = config.replica.clone() {
            let replica =
                Replica::new(options, setup, disk, Host::real()?, address.as_reached_at(config.listen))?;
            let driver = Driver::Replica(tokio::spawn(replica.clone().run()));
            (replica.post().clone(), Some(replica.clone()), replica.ended().clone(), driver)
        } else if let Some(number) = replica::owner(&*disk)? {
            bail!(
                "{directory} belongs to node {number} of a cluster; start it with its --node-id and --peers, or, if \
                 the other nodes are gone for good, run `apogee store detach` first"
            );
        } else {
            let opened = Engine::open(disk, &setup)?;
            let (post, ended) = (Post::held_by(opened.engine.clone()), opened.engine.ended.clone());
            (post, None, ended, Driver::Single(Workers::start(opened, config.flush)?))
        };
        Ok(Self { broker: Arc::new(LocalBroker { post, replica, address, settings }), ended, driver })
    }

    async fn stop(self) -> anyhow::Result<()> {
        match self.driver {
            Driver::Single(workers) => Ok(workers.stop().await?),
            Driver::Replica(task) => {
                self.ended.cancel();
                task.await?
            }
        }
    }
}

fn broker_address(config: &Config, ports: &Ports) -> BrokerAddress {
    // Other processes give this address out too, so it cannot depend on how a client came.
    let is_shared = config.replica.is_some() || !config.name_servers.is_empty();
    let bound = (!config.listen.is_unspecified()).then(|| match config.listen {
        IpAddr::V4(ip) => ip.to_string(),
        IpAddr::V6(ip) => format!("[{ip}]"),
    });
    let own = bound.or(config.own_peer_address().map(|(host, _)| host.into())).filter(|_| is_shared);
    let host = config.advertise.as_ref().map(|it| it.host.clone()).or(own);
    let port = config.advertise.as_ref().and_then(|it| it.port).unwrap_or(ports.broker.address.port());
    BrokerAddress { ip: host.as_deref().and_then(resolve), host, port }
}

/// A name that only clients can resolve is fine for routes; records then get the address reached.
fn resolve(host: &str) -> Option<Ipv4Addr> {
    (host, 0).to_socket_addrs().ok()?.find_map(|address| match address.ip() {
        IpAddr::V4(ip) => Some(ip),
        IpAddr::V6(_) => None,
    })
}

/// A name server alone, until `signal`.
pub async fn serve_names(port: &Port, signal: impl Future<Output = ()>) {
    let budget = Arc::new(Budget::new(memory::usual_budget(), listener::spare_descriptors()));
    let (name_server, clients) = (NameServer::new(None, budget.clone()), Connections::default());
    clients.accept(port, budget, move |stream, stop| name_server.clone().serve(stream, stop));
    signal.await;
    clients.stop().await;
}
