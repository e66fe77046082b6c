//! Runs the [`Broker`] against the store, for any protocol.
//!
//! Connections decide under one lock, a run of requests at a time. The [`Committer`] commits whatever
//! they have staged, [`Upkeep`] saves checkpoints and applies retention, and `clock` drives the broker's
//! scheduler. Each works in steps: [`Workers`] gives them threads, and the simulation takes them in any
//! order. In a cluster, `replica` commits in place of the [`Committer`], through [`replicated`].
//!
//! Lock order: the engine's lock, then a mailbox's. No I/O happens under either.

mod clock;
mod cold;
mod committer;
mod mailbox;
mod records;
mod recovery;
mod repair;
mod replicated;
mod sizes;
mod ticket;
mod upkeep;
mod workers;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use apogee_broker::{Broker, ConnectionId, Settings};
use apogee_store::disk::Space;
use apogee_store::{Disk, Lineage, LogPoint, LogReader, Millis, Snapshot, StoreError};
use foldhash::HashMap;
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use clock::{Clock, now, run as run_clock};
pub use cold::ColdError;
pub use committer::{Closed, Committer};
pub use mailbox::{Mail, Mailbox, Relay};
pub use records::{Accepted, Records};
pub use repair::{Repair, repair};
pub use replicated::Follower;
pub use sizes::Sizes;
pub use ticket::Ticket;
pub use upkeep::Upkeep;
pub use workers::Workers;

use self::committer::Order;
use self::recovery::{Recovered, Replay, Store};
use crate::config::Flush;

/// What an engine is opened with.
#[derive(Clone)]
pub struct Setup {
    pub settings: Arc<Settings>,
    pub flush: Flush,
    pub sizes: Sizes,
    pub clock: Clock,
}

pub struct Engine {
    core: Mutex<Core>,
    /// Wakes the log thread.
    work: Condvar,
    /// Wakes the upkeep thread.
    chores: Condvar,
    /// In a replica, these wake the tasks that do the work of those threads.
    wakers: Option<replicated::Wakers>,
    /// Wakes the clock.
    deadline_moved: Notify,
    clock: Clock,
    store: Store,
    pub sizes: Sizes,
    /// A permit for each byte of sends that may be in flight. See [`Locked::admit`].
    pub admission: Arc<Semaphore>,
    pub reader: Arc<LogReader>,
    pub settings: Arc<Settings>,
    /// Cancelled when the store fails, or a replica stops leading. No ticket is kept after that.
    pub ended: CancellationToken,
}

struct Core {
    broker: Broker,
    /// For the open batch.
    open: Ticket,
    admitted: Option<OwnedSemaphorePermit>,
    /// For the newest batch that is closed and not yet committed.
    closed: Option<Ticket>,
    /// Whether the newest entry is not a blank one.
    ends_in_records: bool,
    mailboxes: HashMap<ConnectionId, Arc<Mailbox>>,
    last_connection: u64,
    /// When the clock will next wake by itself.
    armed: Option<Millis>,
    /// From upkeep to the log thread, and its answer.
    order: Option<Order>,
    snapshot: Option<Snapshot>,
    /// Of the latest checkpoint.
    saved: LogPoint,
    applied: LogPoint,
    lineage: Lineage,
    /// A leader knows until then that no other has been elected. A single node always knows.
    lease: Option<Instant>,
    /// As last measured.
    space: Space,
    /// The fullest disk among the other replicas.
    others_space: Option<Space>,
    /// Upkeep ends first, and then the log thread.
    closing: bool,
    stopping: bool,
    failure: Option<StoreError>,
}

impl Core {
    /// How many checkpoints' worth are unsaved.
    fn checkpoint_urgency(&self, sizes: &Sizes) -> u64 {
        self.broker.checkpoint_urgency().max((self.applied.position - self.saved.position) / sizes.checkpoint)
    }
}

/// An engine, and the parts that something must now drive.
pub struct Opened {
    pub engine: Arc<Engine>,
    pub committer: Committer,
    pub upkeep: Upkeep,
}

impl Engine {
    /// Recovers a single node's broker from `disk`.
    pub fn open(disk: Arc<dyn Disk>, setup: &Setup) -> anyhow::Result<Opened> {
        let Recovered { store, mut broker, log, saved, lineage } =
            recovery::recover(disk, setup, Replay::All)?;
        broker.start((setup.clock)());
        let engine = Self::new(store, setup, broker, (saved, log.end()), lineage, None)?;
        Ok(Opened { upkeep: Upkeep::new(&engine), committer: Committer::new(log, setup.flush), engine })
    }

    fn new(
        store: Store,
        setup: &Setup,
        broker: Broker,
        (saved, applied): (LogPoint, LogPoint),
        lineage: Lineage,
        wakers: Option<replicated::Wakers>,
    ) -> Result<Arc<Self>, StoreError> {
        let core = Core {
            ends_in_records: broker.leads(),
            broker,
            open: Ticket::default(),
            admitted: None,
            closed: None,
            mailboxes: HashMap::default(),
            last_connection: 0,
            armed: None,
            order: None,
            snapshot: None,
            saved,
            applied,
            lineage,
            lease: None,
            space: Space { free: 0, capacity: 0 },
            others_space: None,
            closing: false,
            stopping: false,
            failure: None,
        };
        let engine = Arc::new(Self {
            core: Mutex::new(core),
            work: Condvar::new(),
            chores: Condvar::new(),
            wakers,
            deadline_moved: Notify::new(),
            clock: setup.clock.clone(),
            sizes: setup.sizes,
            admission: Arc::new(Semaphore::new(setup.sizes.in_flight as usize)),
            reader: store.reader.clone(),
            store,
            settings: setup.settings.clone(),
            ended: CancellationToken::new(),
        });
        engine.measure_space().map(|_| engine)
    }

    pub fn now(&self) -> Millis {
        (self.clock)()
    }

    /// Tells the broker how much is free, and gives the most that a copy could write.
    pub fn measure_space(&self) -> Result<u64, StoreError> {
        let Store { reserve, syncer, .. } = &self.store;
        let (space, reserved) = reserve.refill(self.sizes.reserve_after(syncer.written().0))?;
        let mut broker = self.lock();
        broker.core.space = space;
        let fullest = broker.core.others_space.filter(|other| other.free < space.free).unwrap_or(space);
        broker.note_space(fullest, self.sizes.free);
        Ok(space.free + reserved / 2)
    }

    /// Of this node's disk, a moment ago.
    pub fn space(&self) -> Space {
        self.core.lock().space
    }

    /// The same in all replicas of a broker, and in no other broker.
    pub fn fingerprint(&self) -> u32 {
        self.store.segments.store.fingerprint()
    }

    fn order(&self, order: Order) {
        self.core.lock().order = Some(order);
        self.wake_committer();
    }

    #[inline]
    fn wake_committer(&self) {
        match &self.wakers {
            Some(wakers) => wakers.work.notify_one(),
            None => drop(self.work.notify_one()),
        }
    }

    fn wake_upkeep(&self) {
        match &self.wakers {
            Some(wakers) => wakers.chores.notify_one(),
            None => drop(self.chores.notify_all()),
        }
    }

    pub fn fail(&self, error: StoreError) {
        self.core.lock().failure.get_or_insert(error);
        self.work.notify_all();
        self.chores.notify_all();
        self.ended.cancel();
    }

    pub fn take_failure(&self) -> Option<StoreError> {
        self.core.lock().failure.take()
    }

    pub fn lock(&self) -> Locked<'_> {
        Locked { engine: self, core: self.core.lock() }
    }

    pub fn mailbox_of(&self, client_id: &str) -> Option<Arc<Mailbox>> {
        let core = self.core.lock();
        core.mailboxes.get(&core.broker.connection_of(client_id)?).cloned()
    }

    pub fn connect(&self) -> (ConnectionId, Arc<Mailbox>) {
        let mut core = self.core.lock();
        core.last_connection += 1;
        let id = ConnectionId(core.last_connection);
        (id, core.mailboxes.entry(id).or_default().clone())
    }

    pub fn disconnect(&self, connection: ConnectionId) {
        let mut locked = self.lock();
        locked.core.mailboxes.remove(&connection);
        locked.disconnect(connection);
    }
}

/// The broker, locked. Whatever it was left with is set in motion when this is dropped.
pub struct Locked<'a> {
    engine: &'a Engine,
    core: MutexGuard<'a, Core>,
}

impl Locked<'_> {
    /// What to wait for before telling a client anything decided so far; `None` if all is committed.
    pub fn ticket(&mut self) -> Option<Ticket> {
        if self.has_staged() {
            Some(self.core.open.clone())
        } else {
            self.doubt().or(self.core.closed.clone())
        }
    }

    /// What to wait for before telling a client even what is committed. A leader that may have been
    /// replaced must first commit an entry, to show that what it knows is not out of date.
    pub fn doubt(&mut self) -> Option<Ticket> {
        self.core.lease.filter(|&lease| lease <= Instant::now())?;
        self.core.order.get_or_insert_default();
        self.engine.wake_committer();
        Some(self.core.open.clone())
    }

    /// Keeps the permit for sends just staged until they are committed.
    pub fn admit(&mut self, permit: OwnedSemaphorePermit) {
        match &mut self.core.admitted {
            Some(admitted) => admitted.merge(permit),
            None => self.core.admitted = self.has_staged().then_some(permit),
        }
    }
}

impl Deref for Locked<'_> {
    type Target = Broker;

    fn deref(&self) -> &Broker {
        &self.core.broker
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut Broker {
        &mut self.core.broker
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        let Core { broker, mailboxes, armed, .. } = &mut *self.core;
        for event in broker.take_events() {
            if let Some(mailbox) = mailboxes.get(&event.connection()) {
                mailbox.post(event);
            }
        }
        if let Some(deadline) =
            broker.next_deadline().filter(|&deadline| armed.is_none_or(|armed| deadline < armed))
        {
            *armed = Some(deadline);
            self.engine.deadline_moved.notify_one();
        }
        if broker.has_staged() {
            self.engine.wake_committer();
        }
    }
}
