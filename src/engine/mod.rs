//! Runs the [`Broker`] against the store, for any protocol.
//!
//! Connections decide under one lock, a run of requests at a time. The [`Committer`] commits whatever
//! they have staged, [`Upkeep`] saves checkpoints and applies retention, and `clock` drives the broker's
//! scheduler. Each works in steps: [`Workers`] gives them threads, and the simulation takes them in any
//! order.
//!
//! Lock order: the engine's lock, then a mailbox's. No I/O happens under either.

mod clock;
mod cold;
mod committer;
mod mailbox;
mod records;
mod recovery;
mod repair;
mod sizes;
mod ticket;
mod upkeep;
mod workers;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use apogee_broker::{Broker, ConnectionId, Settings};
use apogee_store::disk::{Claim, Reserve};
use apogee_store::{
    Checkpoints, Collector, Disk, LogOptions, LogReader, Millis, Position, Segments, Snapshot, StoreError,
    StoreId, Syncer,
};
use foldhash::HashMap;
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

pub use clock::{Clock, now};
pub use cold::ColdError;
pub use committer::Committer;
pub use mailbox::{Mail, Mailbox, Relay};
pub use records::{Accepted, Records};
pub use repair::{Repair, repair};
pub use sizes::Sizes;
pub use ticket::Ticket;
pub use upkeep::Upkeep;
pub use workers::Workers;

use self::committer::Order;
use crate::config::Flush;

pub struct Engine {
    core: Mutex<Core>,
    /// Wakes the log thread.
    work: Condvar,
    /// Wakes the upkeep thread.
    chores: Condvar,
    /// Wakes the clock.
    deadline_moved: Notify,
    clock: Clock,
    checkpoints: Checkpoints,
    syncer: Arc<Syncer>,
    reserve: Arc<Reserve>,
    pub sizes: Sizes,
    /// A permit for each byte of sends that may be in flight. See [`Locked::admit`].
    pub admission: Arc<Semaphore>,
    pub reader: Arc<LogReader>,
    pub settings: Arc<Settings>,
    /// Cancelled when the store fails. Nothing more is committed after that.
    pub failed: CancellationToken,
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
    saved: Position,
    /// Upkeep ends first, and then the log thread.
    closing: bool,
    stopping: bool,
    failure: Option<StoreError>,
}

impl Core {
    /// How many checkpoints' worth are unsaved, when the log ends at `written`.
    fn checkpoint_urgency(&self, written: Position, sizes: &Sizes) -> u64 {
        self.broker.checkpoint_urgency().max((written - self.saved) / sizes.checkpoint)
    }
}

/// An engine, and the parts that something must now drive.
pub struct Opened {
    pub engine: Arc<Engine>,
    pub committer: Committer,
    pub upkeep: Upkeep,
}

impl Engine {
    /// Recovers the broker from `disk`.
    pub fn open(
        disk: Arc<dyn Disk>,
        settings: Arc<Settings>,
        flush: Flush,
        sizes: Sizes,
        clock: Clock,
    ) -> anyhow::Result<Opened> {
        let store = StoreId::establish(&*disk)?;
        let reserve = Reserve::open(disk)?;
        let segments = Segments::open(reserve.disk(Claim::Log), store)?;
        let (checkpoints, checkpoint) = Checkpoints::open(reserve.disk(Claim::Checkpoint), segments.clone())?;
        let from = checkpoint.replay_from();
        let mut broker = Broker::restore(settings.clone(), checkpoint)?;
        let options = LogOptions {
            segment_bytes: sizes.segment,
            tail_bytes: sizes.tail as usize,
            direct_io: flush == Flush::Sync,
        };
        let (log, saved, losses) =
            recovery::replay(&mut broker, segments.clone(), &checkpoints, options, from, clock())?;
        if let lost @ 1.. =
            losses.messages.iter().map(|(_, _, offsets)| offsets.end - offsets.start).sum::<u64>()
        {
            tracing::warn!("{lost} offsets have had no message since a repair");
        }
        broker.start(clock());

        let upkeep = Upkeep::new(Collector::new(reserve.disk(Claim::Copy), segments, sizes.segment), clock());
        let engine = Arc::new(Self {
            core: Mutex::new(Core {
                broker,
                open: Ticket::default(),
                admitted: None,
                closed: None,
                ends_in_records: true,
                mailboxes: HashMap::default(),
                last_connection: 0,
                armed: None,
                order: None,
                snapshot: None,
                saved: saved.position,
                closing: false,
                stopping: false,
                failure: None,
            }),
            work: Condvar::new(),
            chores: Condvar::new(),
            deadline_moved: Notify::new(),
            clock,
            checkpoints,
            syncer: log.syncer(),
            reserve,
            sizes,
            admission: Arc::new(Semaphore::new(sizes.in_flight as usize)),
            reader: log.reader(),
            settings,
            failed: CancellationToken::new(),
        });
        engine.measure_space()?;
        Ok(Opened { engine, committer: Committer::new(log, flush), upkeep })
    }

    pub fn now(&self) -> Millis {
        (self.clock)()
    }

    /// Tells the broker how much is free, and gives the most that a copy could write.
    fn measure_space(&self) -> Result<u64, StoreError> {
        let (space, reserved) = self.reserve.refill(self.sizes.reserve_after(self.syncer.written().0))?;
        self.lock().note_space(space, self.sizes.free);
        Ok(space.free + reserved / 2)
    }

    fn order(&self, order: Order) {
        self.core.lock().order = Some(order);
        self.work.notify_one();
    }

    fn fail(&self, error: StoreError) {
        self.core.lock().failure.get_or_insert(error);
        self.work.notify_all();
        self.chores.notify_all();
        self.failed.cancel();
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
    pub fn ticket(&self) -> Option<Ticket> {
        if self.has_staged() { Some(self.core.open.clone()) } else { self.core.closed.clone() }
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
            self.engine.work.notify_one();
        }
    }
}
