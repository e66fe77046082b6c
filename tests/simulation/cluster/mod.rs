//! Three or five replicas, with real Raft, under the single node's workload and model.
//!
//! Clients use the leader of the highest term. To the model, a new leader is a restart.

mod faults;
mod network;
mod process;

use std::sync::Arc;

use apogee::config::Flush;
use apogee::duty::Tenure;
use apogee::engine::{Engine, Ticket};
use apogee::replica::admin::Command;
use apogee_broker::GroupConfig;
use apogee_store::StoreError;
use apogee_store::disk::{Fault, Lie, MemoryDisk};
use parking_lot::Mutex;

use self::network::Network;
use self::process::{Process, TICK, number};
use crate::model::DAY_MS;
use crate::node::{DISK_BYTES, Outcome, Simulation, Tally, sealed_sizes};

const STEPS: usize = 700;
const TICKS_PER_SECOND: u32 = 200;
/// For a cluster with no faults to do anything at all.
const PATIENCE_TICKS: u32 = 60 * TICKS_PER_SECOND;

pub struct Cluster {
    machines: Vec<Machine>,
    network: Arc<Mutex<Network>>,
    /// Where clients go, and the machine that it is on.
    serving: Option<(Arc<Tenure>, usize)>,
    highest_term: u64,
    /// For requests that were made of a leader after its successor had begun. None may be kept.
    stale: Vec<Ticket>,
    ticks_until_healed: u32,
    /// Two members must not go at once, and a removal takes a while to show.
    ticks_until_next_loss: u32,
}

struct Machine {
    disk: Arc<MemoryDisk>,
    process: Option<Process>,
    /// Until it starts again, or goes on.
    idle_ticks: u32,
    frozen_ticks: u32,
    /// Its disk has been given cause to fail.
    is_at_risk: bool,
    is_copying: bool,
}

impl Machine {
    fn new(disk: Arc<MemoryDisk>) -> Self {
        Self { disk, process: None, idle_ticks: 0, frozen_ticks: 0, is_at_risk: false, is_copying: false }
    }
}

impl Cluster {
    pub fn engine(&self) -> Arc<Engine> {
        self.serving.as_ref().expect("there is a leader").0.engine.clone()
    }

    fn leader(&self) -> Option<&Process> {
        let machine = &self.machines[self.serving.as_ref()?.1];
        machine.process.as_ref().filter(|_| machine.idle_ticks == 0)
    }

    /// Of the processes that are running now.
    fn tenures(&self) -> Vec<(Arc<Tenure>, usize)> {
        let running = self.machines.iter().zip(0..).filter(|(machine, _)| machine.idle_ticks == 0);
        let tenures =
            running.filter_map(|(it, place)| Some((it.process.as_ref()?.replica.post().tenure()?, place)));
        tenures.filter(|(tenure, _)| !tenure.engine.ended.is_cancelled()).collect()
    }

    /// Whether the leader hears every machine, and each has its vote.
    fn is_whole(&self) -> bool {
        let reports = self.leader().map(Process::reports).unwrap_or_default();
        let votes = |report: &&apogee::replica::admin::Report| {
            report.status.as_ref().is_ok_and(|status| Some(status.id) == report.seat.voter)
        };
        reports.iter().filter(votes).count() == self.machines.len()
    }
}

impl Simulation {
    pub fn run_cluster(mut self, lie: Option<Lie>) -> Tally {
        self.setup.flush = Flush::Sync;
        let mut disks = vec![self.disk.clone()];
        if self.random.u8(..3) == 0 {
            self.work_alone(200);
            self.count("single nodes grown", 1);
            disks[0] = Arc::new(self.disk.after_kill());
            disks[0].leave_free(u64::MAX);
            self.disk.schedule(0, Fault::Halt);
            self.node = None;
        }
        disks.resize_with(self.random.choice([3, 3, 5]).unwrap(), || {
            Arc::new(MemoryDisk::new(DISK_BYTES, lie))
        });
        let mut network = Network::default();
        network.listeners.resize_with(disks.len(), || None);

        self.cluster = Some(Cluster {
            machines: disks.into_iter().map(Machine::new).collect(),
            network: Arc::new(Mutex::new(network)),
            serving: None,
            highest_term: 0,
            stale: Vec::new(),
            ticks_until_healed: 0,
            ticks_until_next_loss: 0,
        });

        for _ in 0..STEPS {
            match self.random.u32(..1000) {
                0..500 => self.as_client(Self::request),
                500..560 => self.move_clock(),
                560..595 => self.break_something(),
                _ => (0..self.random.choice([1, 2, 5, 10, 40]).unwrap()).for_each(|_| self.tick_cluster()),
            }
        }
        self.wind_cluster_down();
        self.tally
    }

    fn cluster(&mut self) -> &mut Cluster {
        self.cluster.as_mut().unwrap()
    }

    /// Does nothing unless there is a leader that is running. It acts on that machine's clock.
    fn as_client(&mut self, act: impl FnOnce(&mut Self) -> Outcome) {
        let Some(runtime) = self.cluster().leader().map(|process| process.runtime.handle().clone()) else {
            return;
        };
        let entered = runtime.enter();
        let outcome = act(self);
        drop(entered);
        if let Err(error) = outcome {
            let place = self.cluster().serving.as_ref().unwrap().1;
            self.expect_stop(place, error.into());
        }
    }

    fn expect_stop(&mut self, place: usize, error: anyhow::Error) {
        let is_disk_fault = |cause: &(dyn std::error::Error + 'static)| {
            matches!(
                cause.downcast_ref(),
                Some(StoreError::Io { .. } | StoreError::Index { .. } | StoreError::Poisoned)
            )
        };
        let is_explained = self.cluster().machines[place].is_at_risk && error.chain().any(is_disk_fault);
        assert!(is_explained, "node {} stopped: {error:#}", number(place));
        self.count("store failures", 1);
        self.crash(place, false);
    }

    fn tick_cluster(&mut self) {
        self.pass(TICK.as_millis() as i64);
        self.mend_in_time();
        self.cluster().network.lock().tick();
        for place in 0..self.cluster().machines.len() {
            let machine = &mut self.cluster().machines[place];
            if let Some(error) =
                machine.process.as_mut().filter(|_| machine.idle_ticks == 0).and_then(Process::tick)
            {
                self.expect_stop(place, error);
            }
        }
        crate::pass_on_panic();
        for machine in &mut self.cluster.as_mut().unwrap().machines {
            let is_copying = machine.disk.names().iter().any(|name| name.ends_with(".piece"));
            let has_begun = !std::mem::replace(&mut machine.is_copying, is_copying) && is_copying;
            *self.tally.entry("stores copied").or_default() += u64::from(has_begun);
        }
        self.observe();
    }

    fn observe(&mut self) {
        // An engine that has just ended may have kept a ticket first.
        self.as_client(|simulation| {
            simulation.audit(false)?;
            simulation.send_answers();
            simulation.check_expiry();
            Ok(())
        });
        let cluster = self.cluster();
        cluster.serving.take_if(|(tenure, _)| tenure.engine.ended.is_cancelled());
        let latest = cluster.tenures().into_iter().max_by_key(|(tenure, _)| tenure.term);
        let is_known = |tenure| cluster.serving.as_ref().is_some_and(|(known, _)| Arc::ptr_eq(known, tenure));
        if let Some((tenure, place)) =
            latest.as_ref().filter(|(it, _)| it.term >= cluster.highest_term && !is_known(it))
        {
            (cluster.highest_term, cluster.serving) = (tenure.term, Some((tenure.clone(), *place)));
            self.unanswered.clear();
            self.count("leaders", 1);
            self.as_client(Self::resume);
        }
        self.tempt_deposed_leaders();
    }

    fn tempt_deposed_leaders(&mut self) {
        let (name, cluster) = (format!("ghost-{}", self.next_id()), self.cluster.as_mut().unwrap());
        assert!(!cluster.stale.iter().any(Ticket::is_committed), "a deposed leader acknowledged a request");
        for (tenure, place) in cluster.tenures().into_iter().filter(|(it, _)| it.term < cluster.highest_term)
        {
            let _entered = cluster.machines[place].process.as_ref().unwrap().runtime.enter();
            let mut broker = tenure.engine.lock();
            cluster.stale.push(broker.doubt().expect("a deposed leader would answer from what it knows"));
            broker.put_group(&name, GroupConfig::default()).unwrap();
            cluster.stale.extend(broker.ticket());
            *self.tally.entry("requests to deposed leaders").or_default() += 1;
        }
    }

    fn run_until(&mut self, what: &str, mut is_done: impl FnMut(&mut Self) -> bool) {
        for _ in 0..PATIENCE_TICKS / 20 {
            (0..20).for_each(|_| self.tick_cluster());
            if is_done(self) {
                return;
            }
        }
        for (place, machine) in self.cluster().machines.iter().enumerate() {
            let reports = machine.process.as_ref().map(Process::reports).unwrap_or_default();
            let views = reports
                .iter()
                .map(|it| (it.seat.voter, it.status.as_ref().map(|it| (it.id, it.term, it.applied))));
            eprintln!(
                "node {} has {:?}, and sees {:?}",
                number(place),
                machine.disk.names().into_iter().zip(sealed_sizes(&machine.disk)).collect::<Vec<_>>(),
                Vec::from_iter(views)
            );
        }
        panic!("waited in vain until {what}");
    }

    /// Runs until the leader has nothing left to do.
    pub fn settle_cluster(&mut self) {
        // Its clock sleeps for up to a second, and an errand that is under way does not show.
        (0..TICKS_PER_SECOND / 2).for_each(|_| self.tick_cluster());
        let mut idle_rounds = 0;
        self.run_until("all is committed", |simulation| {
            let mut is_idle = false;
            simulation.as_client(|simulation| {
                let (engine, now) = (simulation.engine(), simulation.now());
                let mut broker = engine.lock();
                is_idle = broker.ticket().is_none() && broker.next_deadline().is_none_or(|due| due > now);
                Ok(())
            });
            idle_rounds = if is_idle && simulation.unanswered.is_empty() { idle_rounds + 1 } else { 0 };
            idle_rounds > 7
        });
    }

    /// With no more faults, every node must come to have everything, and all that was promised come about.
    fn wind_cluster_down(&mut self) {
        self.mend_all();
        self.run_until("all nodes are members", |simulation| {
            let cluster = simulation.cluster();
            let members = cluster.leader().map(Process::reports).unwrap_or_default();
            let is_member = |place: &usize| members.iter().any(|report| report.number == number(*place));
            if let Some((leader, place)) =
                cluster.leader().zip((0..cluster.machines.len()).find(|it| !is_member(it)))
            {
                leader.command(Command::Add(number(place), place.to_string()));
            }
            cluster.is_whole()
        });
        for place in 0..self.cluster().machines.len() {
            self.run_until("each node has led", |simulation| {
                let cluster = simulation.cluster();
                cluster
                    .leader()
                    .into_iter()
                    .for_each(|leader| leader.command(Command::Transfer(Some(number(place)))));
                cluster.serving.as_ref().is_some_and(|(_, leader)| *leader == place)
            });
        }
        self.sweep(1).unwrap();
        self.finish_work().unwrap();
        self.model.check_all_delivered();

        self.delete_topics();
        self.sweep(1).unwrap();
        self.pass(400 * DAY_MS as i64);
        self.settle_cluster();
        // What a recalled timer has kept goes only with a checkpoint, and so with a write.
        self.engine().lock().put_group("last", GroupConfig::default()).unwrap();
        self.run_until("every node has freed its disk", |simulation| {
            simulation.pass(10_000);
            simulation
                .cluster()
                .machines
                .iter()
                .flat_map(|machine| sealed_sizes(&machine.disk))
                .all(|size| size < 200)
        });
    }
}
