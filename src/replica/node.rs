//! What all parts of a replica share.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use apogee_store::{Disk, StoreError};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::channel::within;
use super::handshake::{self, Caller, Introduction, Purpose, Secret};
use super::host::{Host, Stream};
use super::identity::Identity;
use super::presence::Presence;
use super::types::{NodeId, Number};
use crate::complaints::Complaints;
use crate::duty::Post;
use crate::engine::Setup;

const DIALLING: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Options {
    pub number: Number,
    /// This node among them. Once the cluster exists, its own list of members counts.
    pub peers: BTreeMap<Number, String>,
    pub secret: Secret,
    /// A follower that hears no leader waits for the longest of these, and then for one drawn among them.
    pub election_ms: Range<u64>,
    /// How long retention keeps entries whole for a member that is away.
    pub absence: Duration,
}

impl Options {
    pub fn new(number: Number, peers: BTreeMap<Number, String>, secret: Secret) -> Self {
        Self { number, peers, secret, election_ms: 300..600, absence: Duration::from_secs(600) }
    }
}

pub struct Node {
    pub id: NodeId,
    pub options: Options,
    pub setup: Setup,
    pub disk: Arc<dyn Disk>,
    pub host: Host,
    pub post: Arc<Post>,
    pub presence: Presence,
    /// As it is on disk.
    pub identity: Mutex<Identity>,
    pub complaints: Complaints,
    pub failure: Mutex<Option<anyhow::Error>>,
    /// Cancelled when the replica fails or stops.
    pub ended: CancellationToken,
}

impl Node {
    pub fn fail(&self, error: anyhow::Error) {
        if !self.ended.is_cancelled() {
            self.failure.lock().get_or_insert(error);
        }
        self.ended.cancel();
    }

    /// Any error ends the replica. Raft, which wants an `io::Error`, need not know the cause.
    pub fn check<T>(&self, outcome: Result<T, impl Into<anyhow::Error>>) -> io::Result<T> {
        outcome.map_err(|error| self.fail(error.into())).map_err(|()| has_ended())
    }

    pub async fn unless_ended<T>(&self, work: impl Future<Output = T>) -> io::Result<T> {
        self.ended.run_until_cancelled(work).await.ok_or_else(has_ended)
    }

    /// Changes the identity durably.
    pub async fn record(self: &Arc<Self>, change: impl FnOnce(&mut Identity)) -> Result<(), StoreError> {
        let (node, mut identity) = (self.clone(), self.identity.lock().clone());
        change(&mut identity);
        let disk = self.post.engine().map_or(self.disk.clone(), |engine| engine.vital_disk());
        self.host.log.run(move || identity.write(&*disk).map(|()| *node.identity.lock() = identity)).await
    }

    fn group(&self) -> String {
        format!("{} of {}", self.setup.settings.broker, self.setup.settings.cluster)
    }

    fn cluster(&self) -> Option<u64> {
        self.identity.lock().cluster.map(|cluster| cluster.id)
    }

    pub async fn introduce(
        &self,
        stream: &mut impl Stream,
        callee: Number,
        purpose: Purpose,
    ) -> io::Result<()> {
        let caller = Some(Caller { group: self.group(), cluster: self.cluster(), callee });
        handshake::introduce(stream, &self.options.secret, Introduction { caller, purpose }).await
    }

    pub async fn connect(
        &self,
        callee: Number,
        address: &str,
        purpose: Purpose,
    ) -> io::Result<Box<dyn Stream>> {
        let mut stream = within(DIALLING, (self.host.dial)(address.into())).await?;
        self.introduce(&mut stream, callee, purpose).await.map(|()| stream)
    }

    pub fn judge(&self, Introduction { caller, purpose }: &Introduction) -> Result<(), String> {
        let Some(Caller { group, cluster, callee }) = caller else {
            return matches!(purpose, Purpose::Admin).then_some(()).ok_or("only a node may ask that".into());
        };
        let (number, ours) = (self.id.number, self.cluster());
        if *callee != number {
            return Err(format!("node {number} is at the address given for node {callee}; check --peers"));
        }
        if *group != self.group() {
            let ours = self.group();
            return Err(format!(
                "node {number} is {ours}, and its caller {group}; give replicas the same names"
            ));
        }
        if cluster.zip(ours).is_some_and(|(theirs, ours)| theirs != ours) {
            Err(FOREIGN.into())
        } else {
            Ok(())
        }
    }
}

pub const FOREIGN: &str = "the two belong to different clusters; correct --peers, or empty the data directory of the one that should join";

fn has_ended() -> io::Error {
    io::Error::other("the replica has stopped")
}
