//! A power cut, played by copying the device under a stopped server and starting on the copy.

use crate::rig::disk::Volume;
use crate::rig::medley::Medley;
use crate::rig::{Broker, GB, scaled};

const CUTS: u64 = 20;
/// Room for the longest rounds. The image is sparse, so what is not used costs nothing.
const BYTES_PER_CUT: u64 = GB / 2;

#[tokio::test]
#[ignore = "takes minutes, and mounts images as root"]
async fn lose_nothing() {
    cut_power(scaled(CUTS), &[]).await;
}

/// Shows that the trial can fail. A cut can fall just after a sync, so the rounds are not scaled down.
#[tokio::test]
#[ignore = "mounts images as root"]
#[should_panic = "messages that were acknowledged or delivered are lost"]
async fn lose_messages_with_async_flush() {
    cut_power(CUTS, &["--flush", "async"]).await;
}

async fn cut_power(cuts: u64, options: &[&str]) {
    let mut volume = Volume::ext4((cuts + 1) * BYTES_PER_CUT);
    // Created with fsync on, so that it is messages that go missing without it, and not their topics.
    let medley = Medley::prepare(&Broker::start(&volume.data_dir(), &[])).await;
    let mut broker = Broker::start(&volume.data_dir(), options);
    for round in 1..=cuts {
        let clients = medley.run(&broker).await;
        broker.freeze(clients).await;
        let copy = volume.after_power_cut();
        drop(broker);
        volume = copy;
        broker = Broker::start(&volume.data_dir(), options);
        broker.client(&medley.ledger).await.audit().await;
        println!("cut {round}: {:?}", medley.ledger.lock().counts);
    }
    medley.conclude(&broker).await;
}
