//! The engine, as Raft's state machine.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use apogee_store::{Base, Entry, EntryIndex, EntryKind, Intake, Sealed};
use futures_util::{Stream, StreamExt};
use openraft::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{RaftSnapshotBuilder, Snapshot};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::task::JoinHandle;

use super::journal::Journal;
use super::node::Node;
use super::types::{LogId, Proposal, Types, meta_before};
use crate::engine::{self, Closed, Engine, Follower, Upkeep};

pub struct Machine {
    node: Arc<Node>,
    pub journal: Arc<Journal>,
    /// Held while entries are applied, and while the engine is replaced.
    current: tokio::sync::Mutex<Current>,
    /// The one batch that is under way. With two, Raft might refuse the first and take the second.
    proposed: Mutex<Option<(Closed, Proposal)>>,
    /// As [`Upkeep::wanted_until`].
    wanted_until: AtomicU64,
}

struct Current {
    engine: Arc<Engine>,
    chores: Option<JoinHandle<()>>,
    /// The term in which the engine leads.
    term: Option<u64>,
}

/// A snapshot. One that is to be sent holds nothing, since it is read from the store as it goes.
pub type Copy = Option<(OwnedMutexGuard<Intake>, Base)>;

impl Machine {
    pub fn start(node: Arc<Node>, journal: Arc<Journal>, engine: Arc<Engine>) -> Arc<Self> {
        let (proposed, wanted_until) = Default::default();
        let current = Current { engine, chores: None, term: None }.into();
        let machine = Arc::new(Self { node, journal, current, proposed, wanted_until });
        machine.employ(&mut machine.current.try_lock().expect("it is new"));
        machine
    }

    pub fn engine(&self) -> Arc<Engine> {
        self.node.post.engine().expect("a machine has an engine")
    }

    pub fn wanted_until(&self) -> EntryIndex {
        EntryIndex(self.wanted_until.load(Ordering::Relaxed))
    }

    /// Starts the engine's upkeep and clock, and shows it to the name server.
    fn employ(self: &Arc<Self>, current: &mut Current) {
        let (machine, engine) = (self.clone(), current.engine.clone());
        self.node.post.set_engine(engine.clone());
        current.chores = Some(tokio::spawn(async move {
            let clock = engine::run_clock(engine.clone(), machine.node.host.pool.clone());
            tokio::join!(biased; clock, machine.keep_up(&engine));
            engine.take_failure().into_iter().for_each(|error| machine.node.fail(error.into()));
        }));
    }

    async fn keep_up(&self, engine: &Arc<Engine>) {
        let mut upkeep = Upkeep::new(engine);
        while !engine.ended.is_cancelled() {
            let (runner, outcome);
            (runner, upkeep.whole_from) = (engine.clone(), self.journal.first());
            (outcome, upkeep) = self.node.host.pool.run(move || (upkeep.step(&runner), upkeep)).await;
            self.wanted_until.store(upkeep.wanted_until().0, Ordering::Relaxed);
            match (outcome, engine.order_to_fill()) {
                (Err(error), _) => engine.fail(error),
                (_, Some(true)) if self.journal.roll().await.is_err() => engine.ended.cancel(),
                (_, Some(_)) => engine.fill_order(),
                (Ok(true), None) => {}
                (Ok(false), None) => engine.rest().await,
            }
        }
    }

    /// Returns once the engine will not touch the store again, but to read.
    async fn retire(&self, current: &mut Current) {
        current.engine.ended.cancel();
        (current.term, *self.proposed.lock()) = (None, None);
        if let Some(chores) = current.chores.take() {
            chores.await.expect("a chore panicked");
        }
    }

    pub async fn close(&self) {
        self.engine().stop_waiting();
        self.retire(&mut *self.current.lock().await).await;
        self.journal.close().await;
    }

    /// Lets the engine decide, unless an entry of a later term has come. An entry of this term must have
    /// been committed since the node last proposed a batch.
    pub async fn lead(&self, term: u64) -> Option<Arc<Engine>> {
        let current = &mut *self.current.lock().await;
        let last = EntryIndex(current.engine.applied().index - EntryIndex(1));
        (self.journal.with_lineage(|lineage| lineage.term_at(last)) == term).then(|| {
            current.term = Some(term);
            current.engine.lead();
            current.engine.clone()
        })
    }

    /// Call this before giving Raft the proposal.
    pub fn expect(&self, engine: &Engine, closed: Closed, proposal: Proposal) {
        let mut proposed = self.proposed.lock();
        if !engine.ended.is_cancelled() {
            *proposed = Some((closed, proposal));
        }
    }

    pub async fn resign(self: &Arc<Self>) -> io::Result<()> {
        self.follow_again(&mut *self.current.lock().await).await
    }

    /// Replaces a leader's engine with one that has only what is committed.
    async fn follow_again(self: &Arc<Self>, current: &mut Current) -> io::Result<()> {
        if current.term.is_none() {
            return Ok(());
        }
        self.retire(current).await;
        let (old, node) = (current.engine.clone(), self.node.clone());
        let end = old.applied().index;
        current.engine =
            self.node.check(self.node.host.pool.run(move || old.successor(&node.setup)).await)?;
        while current.engine.applied().index < end {
            for entry in self.journal.entries(current.engine.applied().index..end).await? {
                self.node.check(current.engine.follow(&entry))?;
            }
            tokio::task::yield_now().await;
        }
        self.employ(current);
        Ok(())
    }

    /// The proposed batch, if this is its entry.
    fn claim(&self, entry: &Entry) -> Option<(Closed, Sealed)> {
        let mut proposed = self.proposed.lock();
        let is_it =
            |it: &mut Sealed| (it.entry.start(), it.entry.origin()) == (entry.start(), entry.origin());
        let sealed = proposed.as_ref()?.1.0.lock().sealed.take_if(is_it)?;
        proposed.take().map(|(closed, _)| (closed, sealed))
    }

    async fn apply_until(self: &Arc<Self>, current: &mut Current, end: EntryIndex) -> io::Result<()> {
        while current.engine.applied().index < end {
            let entries = self.journal.entries(current.engine.applied().index..end).await?;
            for entry in entries {
                // A quorum need not include this node, but its readers and checkpoints need its own log.
                self.journal.await_durable(entry.end().index).await?;
                if let Some((closed, sealed)) = self.claim(&entry) {
                    current.engine.finish(closed, sealed);
                    continue;
                }
                if current.term != Some(entry.origin().term) || entry.kind() == EntryKind::Batch {
                    self.follow_again(current).await?;
                }
                while current.term.is_none() && current.engine.is_far_ahead() {
                    self.node.unless_ended(tokio::time::sleep(Duration::from_millis(10))).await?;
                }
                self.node.check(current.engine.follow(&entry))?;
            }
        }
        Ok(())
    }

    fn snapshot(&self) -> SnapshotOf<Types, Copy> {
        let end = self.engine().saved().index;
        Snapshot { meta: self.journal.with_lineage(|lineage| meta_before(lineage, end)), snapshot: None }
    }
}

impl RaftStateMachine<Types> for Arc<Machine> {
    type SnapshotData = Copy;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let end = self.current.lock().await.engine.applied().index;
        let meta = self.journal.with_lineage(|lineage| meta_before(lineage, end));
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut stubs: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let (mut end, mut responders) = (EntryIndex(0), Vec::new());
        while let Some((stub, responder)) = stubs.next().await.transpose()? {
            end = EntryIndex(stub.id.index + 1);
            responders.extend(responder);
        }
        self.apply_until(&mut *self.current.lock().await, end).await?;
        responders.into_iter().for_each(|responder| responder.send(()));
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, copy: Copy) -> io::Result<()> {
        let (current, last) =
            (&mut *self.current.lock().await, meta.last_log_id.expect("a base is not empty"));
        // The log may go further, and this node may have told a leader so.
        if self.journal.has(last) {
            return self.apply_until(current, EntryIndex(last.index + 1)).await;
        }
        let (mut intake, base) = copy.expect("a snapshot that was received has its copy");
        self.retire(current).await;
        self.journal.close().await;
        let node = self.node.clone();
        let install = move || {
            intake.install(&base)?;
            Engine::open_follower(node.disk.clone(), &node.setup).map(|follower| (follower, intake))
        };
        // The next copy starts from the engine's checkpoint, so the intake is held until the new one is in place.
        let (Follower { engine, log, lineage, first }, _intake) =
            self.node.check(self.node.host.pool.run(install).await)?;
        self.journal.reopen(log, lineage, first);
        current.engine = engine;
        self.employ(current);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Copy>>> {
        Ok(Some(self.snapshot()).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}

impl RaftSnapshotBuilder<Types> for Arc<Machine> {
    type SnapshotData = Copy;

    /// Every checkpoint is one already.
    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Copy>> {
        Ok(self.snapshot())
    }
}
