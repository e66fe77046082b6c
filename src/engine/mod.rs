//! Runs the [`Broker`] against the store, for any protocol.
//!
//! Connections decide under one lock, a run of requests at a time. The log thread ([`committer`])
//! commits whatever they have staged, [`upkeep`] saves checkpoints, and [`clock`] drives the
//! broker's scheduler.
//!
//! Lock order: the engine's lock, then a mailbox's. No I/O happens under either.

mod clock;
mod cold;
mod committer;
mod mailbox;
mod records;
mod ticket;
mod upkeep;

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use anyhow::Context;
use apogee_broker::{Broker, ConnectionId, Settings};
use apogee_store::{Checkpoints, Disk, Log, LogOptions, LogReader, Millis, StoreError, StoreId};
use foldhash::HashMap;
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

pub use clock::now;
pub use cold::ColdError;
pub use mailbox::{Mail, Mailbox, Relay};
pub use records::{Accepted, Records};
pub use ticket::Ticket;

use crate::config::Flush;

pub struct Engine {
    core: Mutex<Core>,
    /// Wakes the log thread.
    work: Condvar,
    /// Wakes the clock.
    deadline_moved: Notify,
    checkpoints: Checkpoints,
    pub reader: Arc<LogReader>,
    pub settings: Arc<Settings>,
    /// Cancelled when the store fails. Nothing more is committed after that.
    pub failed: CancellationToken,
}

struct Core {
    broker: Broker,
    /// For the open batch.
    open: Ticket,
    /// For the newest batch that is closed and not yet committed.
    closed: Option<Ticket>,
    mailboxes: HashMap<ConnectionId, Arc<Mailbox>>,
    last_connection: u64,
    /// When the clock will next wake by itself.
    armed: Option<Millis>,
    /// Asks the log thread for a snapshot as of its next entry.
    snapshot_order: Option<committer::SnapshotOrder>,
    stopping: bool,
    failure: Option<StoreError>,
}

/// What runs beside the connections.
pub struct Workers {
    engine: Arc<Engine>,
    clock: tokio::task::JoinHandle<()>,
    upkeep: (mpsc::Sender<()>, JoinHandle<()>),
    committer: JoinHandle<()>,
}

impl Engine {
    /// Recovers the broker from `disk` and starts committing.
    pub fn start(
        disk: Arc<dyn Disk>,
        settings: Settings,
        flush: Flush,
    ) -> anyhow::Result<(Arc<Self>, Workers)> {
        let settings = Arc::new(settings);
        let store = StoreId::establish(&*disk)?;
        let (checkpoints, latest) = Checkpoints::open(disk.clone(), store)?;
        let mut broker = Broker::restore(settings.clone(), latest.state.as_deref(), latest.index)?;
        let options = LogOptions { direct_io: flush == Flush::Sync, ..LogOptions::default() };
        let log = Log::open(disk, store, options, latest.point, |entry| anyhow::Ok(broker.replay(entry)?))?;

        broker.start(now());

        let engine = Arc::new(Self {
            core: Mutex::new(Core {
                broker,
                open: Ticket::default(),
                closed: None,
                mailboxes: HashMap::default(),
                last_connection: 0,
                armed: None,
                snapshot_order: None,
                stopping: false,
                failure: None,
            }),
            work: Condvar::new(),
            deadline_moved: Notify::new(),
            checkpoints,
            reader: log.reader(),
            settings,
            failed: CancellationToken::new(),
        });

        let (syncer, (stop, stopped)) = (log.syncer(), mpsc::channel());
        let upkeep =
            engine.spawn("upkeep", move |engine| upkeep::run(engine, &syncer, latest.point, &stopped))?;
        let committer = engine.spawn("log", move |engine| committer::run(engine, log, flush))?;
        let clock = tokio::spawn(clock::run(engine.clone()));
        Ok((engine.clone(), Workers { engine, clock, upkeep: (stop, upkeep), committer }))
    }

    fn spawn(
        self: &Arc<Self>,
        name: &str,
        run: impl FnOnce(&Self) -> Result<(), StoreError> + Send + 'static,
    ) -> anyhow::Result<JoinHandle<()>> {
        let engine = self.clone();
        let body = move || run(&engine).unwrap_or_else(|error| engine.fail(error));
        std::thread::Builder::new().name(name.into()).spawn(body).context("cannot start a thread")
    }

    fn fail(&self, error: StoreError) {
        let mut core = self.core.lock();
        core.failure.get_or_insert(error);
        core.snapshot_order = None;
        self.work.notify_all();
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

impl Workers {
    /// Commits what is staged, saves a last checkpoint, and reports the store's failure if it had one.
    pub async fn stop(self) -> anyhow::Result<()> {
        let Self { engine, clock, upkeep: (stop_upkeep, upkeep), committer } = self;
        clock.abort();
        let finish = move || {
            engine.lock().stage_offsets();
            drop(stop_upkeep);
            upkeep.join().expect("the upkeep thread panicked");
            engine.core.lock().stopping = true;
            engine.work.notify_all();
            committer.join().expect("the log thread panicked");
            engine.core.lock().failure.take()
        };
        let failure = tokio::task::spawn_blocking(finish).await?;
        failure
            .map_or(Ok(()), Err)
            .context("stopped, because the store failed; all that was acknowledged is kept")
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
