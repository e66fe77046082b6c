//! One run of a replica, on a runtime of its own whose clock moves only when it is told to.

use std::sync::Arc;
use std::time::Duration;

use apogee::engine::Setup;
use apogee::offload::{Job, Offload};
use apogee::replica::admin::{Command, Reply, Report};
use apogee::replica::host::{Dialling, Host};
use apogee::replica::{Options, Replica, Secret};
use apogee_store::disk::MemoryDisk;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{advance, sleep};

use super::network::Network;

pub const TICK: Duration = Duration::from_millis(5);

pub struct Process {
    pub replica: Arc<Replica>,
    running: JoinHandle<anyhow::Result<()>>,
    pub runtime: Runtime,
}

/// A job takes a tick at least, so the checker sees what each has done.
struct SlowDisk;

impl Offload for SlowDisk {
    fn start(&self, job: Job) {
        let ticks = if fastrand::u32(..300) == 0 { fastrand::u32(1..100) } else { fastrand::u32(1..3) };
        tokio::spawn(sleep(TICK * ticks).map(|()| job()));
    }
}

pub fn number(place: usize) -> u16 {
    place as u16 + 1
}

impl Process {
    pub fn start(
        place: usize,
        setup: &Setup,
        disk: Arc<MemoryDisk>,
        network: &Arc<Mutex<Network>>,
    ) -> anyhow::Result<Self> {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
        let entered = runtime.enter();
        let peers =
            (0..network.lock().listeners.len()).map(|place| (number(place), place.to_string())).collect();
        // Raft draws its timeouts from a generator that has no seed, so it is left no choice.
        let election_ms = fastrand::u64(300..600);
        let options = Options {
            election_ms: election_ms..election_ms + 1,
            absence: Duration::from_secs(fastrand::u64(..3)),
            ..Options::new(number(place), peers, Secret::default())
        };
        let wires = network.clone();
        let dial = move |address: String| -> Dialling {
            let socket = wires.lock().connect(place, address.parse().unwrap());
            Box::pin(async { Ok(Box::new(socket?) as _) })
        };
        let host = Host { log: Arc::new(SlowDisk), pool: Arc::new(SlowDisk), dial: Box::new(dial) };
        let replica = Replica::new(options, setup.clone(), disk, host, format!("broker-{place}"))?;

        let ((listener, mut accepted), server) = (mpsc::unbounded_channel(), replica.clone());
        network.lock().listeners[place] = Some(listener);
        tokio::spawn(async move {
            while let Some(mut socket) = accepted.recv().await {
                let server = server.clone();
                tokio::spawn(async move { server.admit(&mut socket, "a peer").await });
            }
        });
        let running = tokio::spawn(replica.clone().run());
        drop(entered);
        Ok(Self { replica, running, runtime })
    }

    /// Gives the error that the replica has stopped with, if it has.
    pub fn tick(&mut self) -> Option<anyhow::Error> {
        self.runtime.block_on(async { sleep(TICK).await });
        let running = Some(&mut self.running).filter(|running| running.is_finished())?;
        Some(running.now_or_never()?.unwrap().unwrap_err())
    }

    /// Time has passed in which it did nothing. It sees that before any of its timers fires.
    pub fn thaw(&self, ticks: u32) {
        self.runtime.block_on(async { advance(TICK * ticks).now_or_never() });
    }

    pub fn command(&self, command: Command) {
        let replica = self.replica.clone();
        self.runtime.spawn(async move { replica.obey(command).await });
    }

    /// The members, if it leads.
    pub fn reports(&self) -> Vec<Report> {
        match self.runtime.block_on(async { self.replica.obey(Command::Status).now_or_never() }) {
            Some(Reply::Done(reports)) => reports,
            _ => Vec::new(),
        }
    }
}
