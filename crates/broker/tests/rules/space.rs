//! A full disk, and state that outgrows its memory.

use apogee_broker::{GroupConfig, Reason, Settings, Thresholds, TopicConfig};
use apogee_store::QueueOffset;
use apogee_store::disk::Space;

use crate::rig::{Rig, pull, to};

fn leave_free(rig: &mut Rig, free: u64) {
    rig.broker.note_space(Space { free, capacity: 1 << 30 }, Thresholds { comfortable: 8000, least: 4000 });
}

#[test]
fn a_full_disk_refuses_sends_and_nothing_else() {
    let mut rig = Rig::new();
    rig.send("small", "a", &[]);
    let position = rig.place("big", &"x".repeat(50_000), &[]);
    leave_free(&mut rig, 3999);
    let refusal = rig.stage(to("small", 0), "b", &[]).unwrap_err();
    assert_eq!(refusal.reason, Reason::Full);
    assert!(refusal.text.contains("It holds: topic big 49.0 KiB; topic small 1"), "{refusal}");

    rig.broker.commit_offset("g", "big", 0, QueueOffset(1), rig.now).unwrap();
    rig.send_back(position, 1, None).unwrap();
    rig.send("%RETRY%g", "a client's own retry", &[]);
    rig.pass(1000);
    assert_eq!(rig.read("%RETRY%g").len(), 2);
    leave_free(&mut rig, 4500);
    rig.send("small", "b", &[]);
}

#[test]
fn timers_wait_for_the_last_of_the_room() {
    let mut rig = Rig::new();
    rig.send("t", "timer", &[("DELAY", "1")]);
    for (free, count) in [(999, 0), (1000, 1)] {
        leave_free(&mut rig, free);
        rig.pass(2000);
        assert_eq!(rig.bodies(pull("t", 0, 0)).len(), count);
    }
}

#[test]
fn state_stops_growing_at_its_share_of_memory() {
    let mut rig = Rig::with(Settings { state_bytes: 40_000, ..Settings::default() });
    let put_topic = |rig: &mut Rig, name| rig.broker.put_topic(name, TopicConfig::with_queues(1000), rig.now);
    put_topic(&mut rig, "first").unwrap();
    assert!(put_topic(&mut rig, "second").unwrap_err().text.contains("raise --memory"));

    let mut put_group = |number: u32| {
        if rig.broker.checkpoint_urgency() > 0 {
            rig.checkpoint();
        }
        rig.broker.put_group(&format!("{number:0100}"), GroupConfig::default())
    };
    assert_eq!((0..1000).try_for_each(&mut put_group).unwrap_err().reason, Reason::Full);
    rig.send("first", "what exists goes on", &[]);
    rig.broker.delete_topic("first", rig.now);
    rig.broker.put_group("another", GroupConfig::default()).unwrap();
}
