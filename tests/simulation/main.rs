//! The real engine, broker and store on a simulated disk and clock, driven by one seed.
//!
//! [`workload`] makes requests, [`node`] takes the engine's steps in any order and breaks things, and
//! [`model`] holds the broker to what it acknowledged. [`damage`] spoils a copy of the disk and repairs it.
//! [`cluster`] puts replicas on a simulated network.
//!
//! `SEEDS=7..8 cargo test --test simulation every_promise_holds_alone` replays a failure.

mod cluster;
mod damage;
mod model;
mod node;
mod reading;
mod workload;

use std::cell::Cell;
use std::ops::Range;
use std::panic::{self, catch_unwind};
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering};

use apogee_store::disk::Lie;
use parking_lot::Mutex;

use crate::node::{Simulation, Tally};

#[derive(Clone, Copy)]
enum World {
    Alone,
    Cluster,
}

thread_local! {
    /// A runtime catches the panics of its tasks, so they are noted as they happen.
    static FIRST_PANIC: Cell<Option<String>> = const { Cell::new(None) };
}

fn pass_on_panic() {
    if let Some(text) = FIRST_PANIC.take() {
        panic!("{text}");
    }
}

impl World {
    fn quick_seeds(self) -> Range<u64> {
        match self {
            Self::Alone => 0..150,
            Self::Cluster => 0..12,
        }
    }

    /// What happened, or which promise was broken.
    fn run(self, seed: u64, lie: Option<Lie>) -> Result<Tally, String> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let usual = panic::take_hook();
            panic::set_hook(Box::new(move |panic| {
                FIRST_PANIC.set(FIRST_PANIC.take().or(panic.payload_as_str().map(String::from)));
                usual(panic);
            }));
        });
        let outcome = catch_unwind(|| match self {
            Self::Alone => Simulation::new(seed, lie).run_alone(),
            Self::Cluster => Simulation::new(seed, lie).run_cluster(lie),
        });
        FIRST_PANIC.take().map_or_else(|| outcome.map_err(|_| "a panic".into()), Err)
    }

    /// A run that never gets to the hard parts would pass too, so each of `expected` must have happened.
    fn keeps_every_promise(self, expected: &[&str]) {
        let seeds = std::env::var("SEEDS").map_or(self.quick_seeds(), |text| {
            let (start, end) = text.split_once("..").expect("SEEDS is a range, such as 0..1000");
            start.parse().unwrap()..end.parse().unwrap()
        });
        let (next, total, failures) =
            (AtomicU64::new(seeds.start), Mutex::new(Tally::new()), Mutex::new(Vec::new()));
        let work = || {
            while let Some(seed) =
                Some(next.fetch_add(1, Ordering::Relaxed)).filter(|seed| seeds.contains(seed))
            {
                match self.run(seed, None) {
                    Ok(tally) => tally
                        .into_iter()
                        .for_each(|(what, count)| *total.lock().entry(what).or_default() += count),
                    Err(failure) => failures.lock().push(format!("seed {seed}: {failure}")),
                }
            }
        };
        std::thread::scope(|scope| {
            (0..std::thread::available_parallelism().unwrap().get()).for_each(|_| drop(scope.spawn(work)))
        });

        let (total, failures) = (total.into_inner(), failures.into_inner());
        println!("seeds {seeds:?}: {total:#?}");
        assert!(failures.is_empty(), "{} seeds failed:\n{}", failures.len(), failures.join("\n"));
        for what in expected {
            assert!(seeds != self.quick_seeds() || total.get(what) > Some(&2), "too few {what}");
        }
    }

    fn catches(self, lie: Lie) {
        let caught = self.quick_seeds().find_map(|seed| Some((seed, self.run(seed, Some(lie)).err()?)));
        let (seed, failure) = caught.unwrap_or_else(|| panic!("{lie:?} went unnoticed"));
        println!("{lie:?} is caught by seed {seed}: {failure}");
    }
}

#[test]
fn every_promise_holds_alone() {
    let hard =
        ["power cuts", "failed starts", "messages expired", "thinned files", "sends refused", "repairs"];
    World::Alone.keeps_every_promise(&hard);
}

#[test]
fn every_promise_holds_in_a_cluster() {
    let hard = [
        "power cuts of all nodes",
        "partitions",
        "stores copied",
        "requests to deposed leaders",
        "messages expired",
    ];
    World::Cluster.keeps_every_promise(&hard);
}

#[test]
fn a_seed_always_does_the_same() {
    (0..5).for_each(|seed| assert_eq!(World::Alone.run(seed, None), World::Alone.run(seed, None)));
    (0..2).for_each(|seed| assert_eq!(World::Cluster.run(seed, None), World::Cluster.run(seed, None)));
}

#[test]
fn planted_bugs_are_caught() {
    let skipped_syncs = [".log", "base.new", "thinning.new"].map(Lie::SkipsSync);
    skipped_syncs
        .into_iter()
        .chain([Lie::SkipsDirectorySync, Lie::HidesFailedSync])
        .for_each(|lie| World::Alone.catches(lie));
    [".log", "replica.new"].map(Lie::SkipsSync).into_iter().for_each(|lie| World::Cluster.catches(lie));
}
