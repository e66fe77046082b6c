//! What this process does with a client of its broker just now.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::engine::Engine;

#[derive(Clone)]
pub enum Duty {
    /// A single node always does.
    Serve(Arc<Tenure>),
    Relay(Leader),
    /// No leader has been known since then.
    Wait(Instant),
}

/// One engine's time as the leader.
pub struct Tenure {
    pub engine: Arc<Engine>,
    /// 0 for a single node.
    pub term: u64,
    /// Cancelled at a handover. Each session then answers what it has taken in, and gives its client back.
    pub draining: CancellationToken,
    pub sessions: TaskTracker,
}

impl Tenure {
    pub fn new(engine: Arc<Engine>, term: u64) -> Arc<Self> {
        Arc::new(Self { engine, term, draining: CancellationToken::new(), sessions: TaskTracker::new() })
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Leader {
    pub number: u16,
    /// Of its port for peers.
    pub address: String,
}

/// A client's connection as the node that accepted it sees it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Origin {
    pub peer: SocketAddr,
    pub local: SocketAddr,
    /// As [`apogee_broker::Consumer::entrance`].
    pub entrance: u32,
    /// How many nodes have relayed it, and the last of them.
    pub hops: u8,
    pub via: Option<u16>,
}

pub struct Post {
    pub duty: watch::Sender<Duty>,
    /// A follower has one too, which knows the topics. A node that is still looking for its cluster has none.
    engine: Mutex<Option<Arc<Engine>>>,
}

impl Post {
    pub fn vacant() -> Arc<Self> {
        Arc::new(Self { duty: watch::Sender::new(Duty::Wait(Instant::now())), engine: Mutex::default() })
    }

    pub fn held_by(engine: Arc<Engine>) -> Arc<Self> {
        let duty = watch::Sender::new(Duty::Serve(Tenure::new(engine.clone(), 0)));
        Arc::new(Self { duty, engine: Mutex::new(Some(engine)) })
    }

    pub fn engine(&self) -> Option<Arc<Engine>> {
        self.engine.lock().clone()
    }

    pub fn set_engine(&self, engine: Arc<Engine>) {
        *self.engine.lock() = Some(engine);
    }

    pub fn tenure(&self) -> Option<Arc<Tenure>> {
        if let Duty::Serve(tenure) = &*self.duty.borrow() { Some(tenure.clone()) } else { None }
    }
}
