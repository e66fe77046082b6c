//! One broker's life: its threads' steps in any order, a clock that jumps, and a disk that fails.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use apogee::config::Flush;
use apogee::engine::{Engine, Opened, Setup, Sizes, Ticket};
use apogee_broker::{Settings, Thresholds};
use apogee_store::disk::{Access, Fault, Lie, MemoryDisk};
use apogee_store::{Disk, Millis, QueueOffset, StoreError};

use crate::cluster::Cluster;
use crate::model::{DAY_MS, Model, QUEUES, TOPICS, Topic};
use crate::reading::read_queue;

const STEPS: usize = 600;
const START: Millis = Millis(20_000 * DAY_MS);
pub const KIB: u64 = 1 << 10;
pub const DISK_BYTES: u64 = 256 << 20;

pub type Tally = BTreeMap<&'static str, u64>;
/// Fails only if the store does.
pub type Outcome = Result<(), StoreError>;
/// What a client learns from an answer, once that is sent.
type Acknowledgement = Box<dyn FnOnce(&mut Model, Option<&Ticket>)>;

pub struct Simulation {
    pub random: fastrand::Rng,
    pub model: Model,
    pub disk: Arc<MemoryDisk>,
    pub last_id: u64,
    pub setup: Setup,
    /// It runs on its own, until there is a cluster.
    pub node: Option<Opened>,
    pub cluster: Option<Cluster>,
    pub unanswered: VecDeque<(Option<Ticket>, Acknowledgement)>,
    pub tally: Tally,
    clock: Arc<AtomicU64>,
    latest: Millis,
    /// The store has been given cause to fail.
    is_at_risk: bool,
}

impl Simulation {
    pub fn new(seed: u64, lie: Option<Lie>) -> Self {
        // The store's id is drawn from this.
        fastrand::seed(seed);
        let mut random = fastrand::Rng::with_seed(seed);
        let retention_ms = random.choice([60_000, 3 * DAY_MS]).unwrap();
        let clock = Arc::new(AtomicU64::new(START.0));
        let setup = Setup {
            settings: Arc::new(Settings { retention_ms, ..Settings::default() }),
            sizes: Sizes {
                segment: random.u64(2..48) * KIB,
                tail: random.u64(0..16) * KIB,
                checkpoint: random.u64(16..128) * KIB,
                in_flight: KIB,
                reserve: random.u64(64..1024) * KIB,
                free: Thresholds { comfortable: 2048 * KIB, least: 512 * KIB },
            },
            flush: if random.u8(..10) == 0 { Flush::Async } else { Flush::Sync },
            clock: Arc::new({
                let clock = clock.clone();
                move || Millis(clock.load(Ordering::Relaxed))
            }),
        };
        let (node, cluster, last_id, unanswered, tally, is_at_risk) = Default::default();
        let (model, disk) = (Model::new(retention_ms), Arc::new(MemoryDisk::new(DISK_BYTES, lie)));
        Self {
            random,
            model,
            disk,
            last_id,
            setup,
            node,
            cluster,
            unanswered,
            tally,
            clock,
            latest: START,
            is_at_risk,
        }
    }

    pub fn run_alone(mut self) -> Tally {
        self.work_alone(STEPS);
        self.wind_down();
        self.tally
    }

    pub fn work_alone(&mut self, steps: usize) {
        self.restart(true);
        for _ in 0..steps {
            if let Err(error) = self.step() {
                self.expect_failure(&error);
                self.restart(true);
            }
        }
    }

    /// The one that clients are served by.
    pub fn engine(&self) -> Arc<Engine> {
        match &self.cluster {
            Some(cluster) => cluster.engine(),
            None => self.node.as_ref().unwrap().engine.clone(),
        }
    }

    pub fn now(&self) -> Millis {
        Millis(self.clock.load(Ordering::Relaxed))
    }

    pub fn pass(&mut self, ms: i64) {
        self.clock.fetch_add(ms as u64, Ordering::Relaxed);
        self.latest = self.latest.max(self.now());
    }

    /// Counts from the latest that the clock has ever shown.
    pub fn pass_beyond_latest(&mut self, ms: u64) {
        self.pass((self.latest - self.now() + ms) as i64);
    }

    pub fn count(&mut self, what: &'static str, count: u64) {
        *self.tally.entry(what).or_default() += count;
    }

    /// The request just made is answered once all that it may rest on is committed.
    pub fn on_answer(&mut self, learn: impl FnOnce(&mut Model, Option<&Ticket>) + 'static) {
        self.unanswered.push_back((self.engine().lock().ticket(), Box::new(learn)));
        self.send_answers();
    }

    pub fn send_answers(&mut self) {
        while let Some((ticket, learn)) =
            self.unanswered.pop_front_if(|(ticket, _)| ticket.as_ref().is_none_or(Ticket::is_committed))
        {
            learn(&mut self.model, ticket.as_ref());
            self.count("answers", 1);
        }
    }

    fn step(&mut self) -> Outcome {
        match self.random.u32(..1000) {
            0..400 => return self.request(),
            400..700 => return self.commit_step().map(drop),
            700..870 => return self.upkeep_step().map(drop),
            870..910 => return self.tick().map(drop),
            910..975 => self.move_clock(),
            975..982 => {
                let free = self.random.choice([0, 100, 400, 1000, 1 << 20, 1 << 20]).unwrap() * KIB;
                self.disk.leave_free(free);
            }
            982..994 => self.schedule_fault(60),
            _ => self.restart(true),
        }
        Ok(())
    }

    pub fn move_clock(&mut self) {
        let most =
            self.random.choice([1000, 30_000, 30_000, 120_000, 3_600_000, 4 * DAY_MS, 40 * DAY_MS]).unwrap();
        let (ms, is_back) = (self.random.u64(..most) as i64, self.random.u8(..6) == 0);
        self.count("clocks set back", is_back.into());
        self.pass(if is_back { -ms } else { ms });
    }

    fn schedule_fault(&mut self, within: u32) {
        let fault =
            self.random.choice([Fault::Halt, Fault::Halt, Fault::Error, Fault::Error, Fault::Fill]).unwrap();
        self.is_at_risk |= fault != Fault::Fill;
        self.disk.schedule(self.random.u32(..within), fault);
    }

    fn expect_failure(&mut self, error: &StoreError) {
        let is_explained =
            matches!(error, StoreError::Io { .. } | StoreError::Index { .. } | StoreError::Poisoned);
        // Only a store that is being created has no reserve to go on with.
        let is_new = self.last_id == 0 && self.node.is_none();
        assert!(
            is_explained && if error.is_disk_full() { is_new } else { self.is_at_risk },
            "the store failed: {error}"
        );
        if error.is_disk_full() {
            self.disk.leave_free(u64::MAX);
        }
        self.count("store failures", 1);
    }

    fn commit_step(&mut self) -> Result<bool, StoreError> {
        let Opened { engine, committer, .. } = self.node.as_mut().unwrap();
        let did_work = committer.step(engine)?;
        self.audit(false)?;
        self.send_answers();
        Ok(did_work)
    }

    fn upkeep_step(&mut self) -> Result<bool, StoreError> {
        let Opened { engine, upkeep, .. } = self.node.as_mut().unwrap();
        let outcome = upkeep.step(engine);
        self.check_expiry();
        outcome
    }

    pub fn check_expiry(&mut self) {
        let (engine, now) = (self.engine(), self.now());
        for name in Vec::from_iter(self.model.topics.keys().copied()) {
            let broker = engine.lock();
            let starts = std::array::from_fn(|queue| broker.queue_offsets(name, queue as u32).start.0);
            let count = self.model.expired(name, starts, now, broker.disk_is_short());
            self.count("messages expired", count);
        }
    }

    fn tick(&mut self) -> Result<bool, StoreError> {
        let engine = self.engine();
        let is_due = engine.lock().next_deadline().is_some_and(|deadline| deadline <= self.now());
        let mut errands = VecDeque::from(engine.lock().tick(self.now()));
        while !errands.is_empty() {
            engine.run_errands(&mut errands)?;
        }
        Ok(is_due)
    }

    /// Reads what is new in every queue, or all of it.
    pub fn audit(&mut self, is_thorough: bool) -> Outcome {
        let engine = self.engine();
        for name in Vec::from_iter(self.model.topics.keys().copied()) {
            for number in 0..QUEUES {
                let queue = self.model.queue(name, number);
                let (known, stored) =
                    (queue.messages.len() as u64, engine.lock().queue_offsets(name, number));
                if is_thorough {
                    let (start, end) = (stored.start.0, stored.end.0);
                    let expected = queue.expired_until..known;
                    assert!(
                        start <= expected.start && known <= end,
                        "{name}/{number} has {start}..{end}, not {expected:?}"
                    );
                }
                for (offset, message) in
                    read_queue(&engine, name, number, if is_thorough { 0 } else { known })?
                {
                    self.model.observe(name, number, offset, message);
                }
            }
        }
        Ok(())
    }

    pub fn open(&self, disk: Arc<MemoryDisk>) -> anyhow::Result<Opened> {
        Engine::open(disk, &self.setup)
    }

    /// Kills the process or cuts the power, and starts again until that works.
    fn restart(&mut self, with_faults: bool) {
        loop {
            let cuts_power = self.setup.flush == Flush::Sync && self.random.bool();
            self.count(if cuts_power { "power cuts" } else { "kills" }, 1);
            let disk = if cuts_power {
                self.disk.after_power_cut(self.random.u64(..))
            } else {
                self.disk.after_kill()
            };
            // A process that is gone writes nothing more.
            self.disk.schedule(0, Fault::Halt);
            (self.disk, self.node, self.is_at_risk) = (Arc::new(disk), None, false);
            self.unanswered.clear();
            if with_faults
                && self.random.u8(..8) == 0
                && self.disk.open("index.redb", Access::Existing).is_ok()
            {
                self.disk.remove("index.redb").unwrap();
                self.count("indexes lost", 1);
            }
            if with_faults && self.random.u8(..3) == 0 {
                self.schedule_fault(100);
            }

            let started =
                self.open(self.disk.clone()).map_err(|error| error.downcast::<StoreError>().unwrap());
            match started.map(|node| self.node = Some(node)).and_then(|()| self.resume()) {
                Ok(()) => return,
                Err(error) => self.expect_failure(&error),
            }
            self.count("failed starts", 1);
        }
    }

    /// Checks what a new engine has, and learns from it how the requests ended that had no answer.
    pub fn resume(&mut self) -> Outcome {
        let engine = self.engine();
        for name in TOPICS {
            let (broker, topic) = (engine.lock(), self.model.topic(name));
            let config = broker.topic_config(name);
            topic.retention.recovered(name, config.map(|config| config.retention));
            if config.is_none() {
                *topic = Topic::default();
            }
            for (number, queue) in (0..).zip(&mut topic.queues) {
                let offset = broker.committed_offset("puller", name, number);
                queue.pulled_until.recovered("a group's offset", offset.map(|offset| offset.0));
            }
        }
        self.audit(true)
    }

    /// Runs every thread until none has work.
    pub fn settle(&mut self) -> Outcome {
        if self.cluster.is_some() {
            self.settle_cluster();
            return Ok(());
        }
        while self.commit_step()? || self.tick()? || self.upkeep_step()? {}
        while self.commit_step()? {}
        Ok(())
    }

    /// Long enough for a checkpoint, and for retention to free all that it can.
    pub fn sweep(&mut self, times: usize) -> Outcome {
        (0..times).try_for_each(|_| {
            self.pass(10_000);
            self.settle()
        })
    }

    fn starts(&self) -> Vec<QueueOffset> {
        let queues = self.model.topics.keys().flat_map(|name| (0..QUEUES).map(move |queue| (name, queue)));
        queues.map(|(name, queue)| self.engine().lock().queue_offsets(name, queue).start).collect()
    }

    /// With no more faults, all that was promised must come about.
    fn wind_down(&mut self) {
        self.restart(false);
        self.disk.leave_free(u64::MAX);
        let files = self.disk.list().unwrap();
        self.count("thinned files", files.iter().filter(|name| name.ends_with(".kept")).count() as u64);
        self.sweep(1).unwrap();
        if self.random.u8(..3) == 0 {
            // A sweep's checkpoint lacks what that sweep expires.
            let mut starts = None;
            while starts.replace(self.starts()) != Some(self.starts()) {
                self.sweep(1).unwrap();
            }
            self.damage_a_copy();
        }
        self.finish_work().unwrap();
        self.model.check_all_delivered();

        self.delete_topics();
        self.pass(400 * DAY_MS as i64);
        self.sweep(5).unwrap();
        let sizes = sealed_sizes(&self.disk);
        assert!(matches!(sizes[..], [] | [..100]), "nothing is left, yet the log has files of {sizes:?}");
    }
}

/// The sizes of the log's files but the last, which is being written.
pub fn sealed_sizes(disk: &MemoryDisk) -> Vec<u64> {
    let log =
        disk.list().unwrap().into_iter().filter(|name| name.ends_with(".kept") || name.ends_with(".log"));
    let mut sizes =
        Vec::from_iter(log.map(|name| disk.open(&name, Access::Existing).unwrap().size().unwrap()));
    sizes.pop();
    sizes
}
