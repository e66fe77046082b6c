//! The real engine, broker and store on a simulated disk and clock, driven by one seed.
//!
//! [`workload`] makes requests, [`node`] takes the engine's steps in any order and breaks things, and
//! [`model`] holds the broker to what it acknowledged. [`damage`] spoils a copy of the disk and repairs it.
//!
//! `SEEDS=7..8 cargo test --test simulation every_promise` replays a failure.

mod damage;
mod model;
mod node;
mod reading;
mod workload;

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicU64, Ordering};

use apogee_store::disk::Lie;
use parking_lot::Mutex;

use crate::node::{Simulation, Tally};

const QUICK_SEEDS: Range<u64> = 0..150;

/// What happened, or which promise was broken.
fn run(seed: u64, lie: Option<Lie>) -> Result<Tally, String> {
    catch_unwind(|| Simulation::run(seed, lie)).map_err(|panic| match panic.downcast::<String>() {
        Ok(text) => *text,
        Err(panic) => panic.downcast_ref::<&str>().unwrap_or(&"a panic").to_string(),
    })
}

#[test]
fn every_promise_holds() {
    let seeds = std::env::var("SEEDS").map_or(QUICK_SEEDS, |text| {
        let (start, end) = text.split_once("..").expect("SEEDS is a range, such as 0..1000");
        start.parse().unwrap()..end.parse().unwrap()
    });
    let (next, total, failures) =
        (AtomicU64::new(seeds.start), Mutex::new(Tally::new()), Mutex::new(Vec::new()));
    let work = || {
        while let Some(seed) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|seed| seeds.contains(seed))
        {
            match run(seed, None) {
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
    // A run that never gets to the hard parts would pass too.
    for what in
        ["power cuts", "failed starts", "messages expired", "thinned files", "sends refused", "repairs"]
    {
        assert!(seeds != QUICK_SEEDS || total.get(what) > Some(&10), "too few {what}");
    }
}

#[test]
fn a_seed_always_does_the_same() {
    (0..5).for_each(|seed| assert_eq!(run(seed, None), run(seed, None)));
}

#[test]
fn planted_bugs_are_caught() {
    for lie in [
        Lie::SkipsSync(".log"),
        Lie::SkipsSync("base.new"),
        Lie::SkipsSync("thinning.new"),
        Lie::SkipsDirectorySync,
        Lie::HidesFailedSync,
    ] {
        let caught = QUICK_SEEDS.into_iter().find_map(|seed| Some((seed, run(seed, Some(lie)).err()?)));
        let (seed, failure) = caught.unwrap_or_else(|| panic!("{lie:?} went unnoticed"));
        println!("{lie:?} is caught by seed {seed}: {failure}");
    }
}
