//! Accepting connections.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::complaints::Complaints;
use crate::remoting::Budget;

/// Descriptors that connections may not take, so that the store can always open its files.
const RESERVED_DESCRIPTORS: u64 = 128;
/// How long connections get to finish when the server stops.
const DRAIN: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Port {
    listener: Arc<TcpListener>,
    pub address: SocketAddr,
}

impl Port {
    /// `flag` is the option that chose the port.
    pub fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<Self> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            // After a restart, all clients come back at once.
            let listener = socket.listen(4096)?;
            std::io::Result::Ok(Self { address: listener.local_addr()?, listener: Arc::new(listener) })
        };
        bind().with_context(|| format!("cannot listen on {address}; stop what uses it, or change {flag}"))
    }
}

/// Connections that stop together.
#[derive(Clone, Default)]
pub struct Connections {
    tasks: TaskTracker,
    stop: CancellationToken,
    complaints: Arc<Complaints>,
}

impl Connections {
    /// Serves each connection in a task of its own. Each needs a seat in the budget.
    pub fn accept<F: Future<Output = ()> + Send + 'static>(
        &self,
        port: &Port,
        budget: Arc<Budget>,
        serve: impl Fn(TcpStream, CancellationToken) -> F + Send + 'static,
    ) {
        let (connections, listener) = (self.clone(), port.listener.clone());
        self.beside(async move {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => connections.adopt(&budget, |stop| serve(stream, stop)),
                    Err(error) => {
                        connections.complaints.log(format!("cannot accept a connection: {error}"));
                        // Whatever ran out will not be back at once.
                        tokio::time::sleep(Duration::from_millis(50)).await;
                    }
                }
            }
        });
    }

    pub fn adopt<F: Future<Output = ()> + Send + 'static>(
        &self,
        budget: &Budget,
        serve: impl FnOnce(CancellationToken) -> F,
    ) {
        let Some(seat) = budget.seat() else {
            let text =
                "refusing connections: the limit is reached; raise `ulimit -n` and --memory, or add a broker";
            return self.complaints.log(text.into());
        };
        // In a box, or the task would have room for it twice.
        let serving = Box::pin(serve(self.stop.child_token()));
        self.tasks.spawn(async move {
            serving.await;
            drop(seat);
        });
    }

    /// Runs a task until the connections stop.
    pub fn beside(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    pub async fn stop(&self) {
        self.stop.cancel();
        self.tasks.close();
        if tokio::time::timeout(DRAIN, self.tasks.wait()).await.is_err() {
            tracing::warn!(
                "stopping with {} connections that are not reading their answers",
                self.tasks.len()
            );
        }
    }
}

/// Takes all the descriptors that the system allows, which is often far more than its default.
pub fn spare_descriptors() -> u64 {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // If this is refused, the present limit stands.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    descriptors.saturating_sub(RESERVED_DESCRIPTORS)
}
