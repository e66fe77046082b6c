//! `kill -9` at random moments loses nothing that was acknowledged, and repeats nothing.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use tempfile::tempdir;

use crate::harness::serve;
use crate::rig::medley::Medley;
use crate::rig::{Broker, MB, disk, scaled};

const KILLS: u64 = 200;

#[tokio::test]
#[ignore = "takes minutes"]
async fn lose_nothing() {
    let directory = tempdir().unwrap();
    let mut broker = Broker::start(directory.path(), &[]);
    let medley = Medley::prepare(&broker).await;
    let mut starts = Vec::new();
    for round in 1..=scaled(KILLS) {
        let clients = medley.run(&broker).await;
        broker.kill(clients).await;
        if let Some(&usual) = starts.last().filter(|_| round % 5 == 0) {
            kill_while_starting(directory.path(), usual);
        }
        let start = Instant::now();
        broker = Broker::start(directory.path(), &[]);
        starts.push(start.elapsed());
        broker.client(&medley.ledger).await.audit().await;
        if round % 20 == 0 {
            println!("{round} kills: {:?}", medley.ledger.lock().counts);
        }
    }
    medley.conclude(&broker).await;
    starts.sort();
    let (kills, stored) = (starts.len(), disk::footprint(directory.path()).0 / MB);
    let (median, longest) = (starts[kills / 2], starts[kills - 1]);
    println!(
        "{kills} kills, {stored} MB stored; the median start took {median:.0?}, the longest {longest:.0?}"
    );
}

/// Recovery writes too, when it cuts off a torn tail.
fn kill_while_starting(data_dir: &Path, usual_start: Duration) {
    let mut process = serve(data_dir, &[]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    std::thread::sleep(usual_start.mul_f64(fastrand::f64()));
    process.kill().unwrap();
    process.wait().unwrap();
}
