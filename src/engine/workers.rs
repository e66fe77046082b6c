//! The threads that run beside the connections.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Context;
use apogee_store::StoreError;

use super::{Engine, Opened, clock};
use crate::config::Flush;
use crate::offload::Pool;

/// With `--flush async`, about the most that a power cut loses.
const FLUSH_PERIOD: Duration = Duration::from_millis(200);

pub struct Workers {
    engine: Arc<Engine>,
    clock: tokio::task::JoinHandle<()>,
    /// They end when the engine closes.
    helpers: Vec<JoinHandle<()>>,
    committer: JoinHandle<()>,
}

impl Workers {
    /// It must be called within a runtime.
    pub fn start(Opened { engine, committer, upkeep }: Opened, flush: Flush) -> anyhow::Result<Self> {
        let mut helpers = vec![spawn(&engine, "upkeep", |engine| upkeep.run(engine))?];
        if flush == Flush::Async {
            helpers.push(spawn(&engine, "flush", sync_periodically)?);
        }
        let committer = spawn(&engine, "log", |engine| committer.run(engine))?;
        Ok(Self {
            clock: tokio::spawn(clock::run(engine.clone(), Arc::new(Pool))),
            engine,
            helpers,
            committer,
        })
    }

    /// Commits what is staged, saves a last checkpoint, and gives the store's failure if it had one.
    pub async fn stop(self) -> Result<(), StoreError> {
        let Self { engine, clock, helpers, committer } = self;
        clock.abort();
        let finish = move || {
            engine.store.reserve.stop_waiting();
            engine.lock().stage_offsets();
            engine.core.lock().closing = true;
            engine.chores.notify_all();
            helpers.into_iter().for_each(|helper| helper.join().expect("a worker panicked"));
            engine.core.lock().stopping = true;
            engine.work.notify_all();
            committer.join().expect("the log thread panicked");
            engine.take_failure()
        };
        tokio::task::spawn_blocking(finish).await.expect("a worker panicked").map_or(Ok(()), Err)
    }
}

fn spawn(
    engine: &Arc<Engine>,
    name: &str,
    run: impl FnOnce(&Engine) -> Result<(), StoreError> + Send + 'static,
) -> anyhow::Result<JoinHandle<()>> {
    let engine = engine.clone();
    let body = move || run(&engine).unwrap_or_else(|error| engine.fail(error));
    std::thread::Builder::new().name(name.into()).spawn(body).context("cannot start a thread")
}

fn sync_periodically(engine: &Engine) -> Result<(), StoreError> {
    while engine
        .chores
        .wait_while_for(&mut engine.core.lock(), |core| !core.closing, FLUSH_PERIOD)
        .timed_out()
    {
        engine.store.syncer.sync(engine.store.syncer.written())?;
    }
    Ok(())
}
