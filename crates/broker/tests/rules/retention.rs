//! What is kept, and for how long.

use apogee_broker::{Found, Pop, Retention, Role, StartPolicy, Thresholds, TopicConfig};
use apogee_store::QueueOffset;
use apogee_store::disk::Space;

use crate::rig::{CLIENT, Rig, pull, reading, to};

const HOUR: u64 = 3_600_000;
const DAY: u64 = 24 * HOUR;

fn stored(rig: &Rig, topic: &str, queue: u32) -> (u64, u64) {
    let offsets = rig.broker.queue_offsets(topic, queue);
    (offsets.start.0, offsets.end.0)
}

fn limit(rig: &mut Rig, topic: &str, retention: Retention) {
    rig.broker.put_topic(topic, TopicConfig { retention, ..TopicConfig::with_queues(2) }, rig.now).unwrap();
}

/// Three messages, of which group `g` has read one before it goes away.
fn behind() -> Rig {
    let mut rig = Rig::new();
    for body in ["a", "b", "c"] {
        rig.send("t", body, &[]);
    }
    rig.broker.commit_offset("g", "t", 0, QueueOffset(1), rig.now).unwrap();
    rig
}

#[test]
fn a_message_stays_72_hours_and_a_reader_is_then_sent_on() {
    let mut rig = Rig::new();
    rig.send("t", "old", &[]);
    rig.pass(HOUR);
    rig.send("t", "young", &[]);
    rig.sweep(71 * HOUR);
    assert_eq!(stored(&rig, "t", 0), (0, 2));
    rig.sweep(1);
    rig.cut_power();
    let pulled = rig.pull(pull("t", 0, 0)).unwrap();
    assert_eq!((pulled.found, pulled.next), (Found::Moved, QueueOffset(1)));
    assert_eq!(rig.bodies(pull("t", 0, 1)), ["young"]);
    assert_eq!(rig.broker.statistics(rig.now).missed, 1, "no group ever read it");
}

#[test]
fn unread_messages_stay_until_their_group_is_forgotten() {
    let mut rig = behind();
    rig.sweep(14 * DAY);
    assert_eq!((stored(&rig, "t", 0), rig.broker.missed_by("g")), ((1, 3), 0));
    rig.sweep(2 * HOUR);
    rig.cut_power();
    assert_eq!((stored(&rig, "t", 0), rig.broker.missed_by("g")), ((3, 3), 2));
    assert_eq!(rig.broker.resume_offset("g", "t", 0, rig.now), Some(QueueOffset(3)));
}

#[test]
fn a_group_is_not_forgotten_for_the_time_that_the_broker_was_down() {
    let mut rig = behind();
    rig.commit();
    rig.now = rig.now + 30 * DAY;
    rig.cut_power();
    rig.sweep(60_000);
    rig.join("g", Role::Pull, "t");
    rig.broker.disconnect(CLIENT);
    rig.sweep(DAY);
    assert_eq!(stored(&rig, "t", 0), (1, 3));
}

#[test]
fn a_group_that_has_only_subscribed_keeps_its_messages_and_a_broadcaster_does_not() {
    for (role, start) in [(Role::Push(StartPolicy::Last), 0), (Role::Pull, 0), (Role::Broadcast, 1)] {
        let mut rig = Rig::new();
        rig.join("g", role, "t");
        rig.send("t", "a", &[]);
        rig.sweep(4 * DAY);
        assert_eq!((stored(&rig, "t", 0), rig.broker.statistics(rig.now).missed), ((start, 1), 0));
    }
}

#[test]
fn a_short_disk_takes_only_as_many_overdue_messages_as_it_needs_and_never_a_young_one() {
    let mut rig = behind();
    rig.sweep(4 * DAY);
    rig.send("t", "young", &[]);
    let thresholds = Thresholds { comfortable: 1 << 30, least: 1 << 20 };
    for (free, start) in [((1 << 30) - 1, 2), (0, 3)] {
        rig.broker.note_space(Space { free, capacity: 1 << 40 }, thresholds);
        rig.sweep(1);
        assert_eq!((stored(&rig, "t", 0), rig.broker.missed_by("g")), ((start, 4), start - 1));
    }
}

#[test]
fn a_size_limit_takes_the_oldest_of_all_queues_read_or_not() {
    let mut rig = Rig::new();
    limit(&mut rig, "t", Retention { bytes: Some(25_000), age_ms: None });
    rig.broker.commit_offset("g", "t", 0, QueueOffset(0), rig.now).unwrap();
    for queue in [1, 0, 0, 1, 0] {
        rig.stage(to("t", queue), &"x".repeat(10_000), &[]).unwrap();
        rig.commit();
    }
    rig.sweep(1);
    assert_eq!((stored(&rig, "t", 0), stored(&rig, "t", 1), rig.broker.missed_by("g")), ((2, 3), (1, 2), 2));
}

#[test]
fn a_limit_raised_during_the_walk_holds() {
    let mut rig = Rig::new();
    rig.send("t", "a", &[]);
    rig.checkpoint();
    let mut expiry = rig.broker.plan_expiry(rig.now + 4 * DAY);
    expiry.walk(|queue, offset, most| rig.checkpoints.entries(queue, offset, most)).unwrap();
    limit(&mut rig, "t", Retention { age_ms: Some(7 * DAY), bytes: None });
    assert!(!rig.broker.expire(expiry, rig.now + 4 * DAY));
}

#[test]
fn dead_letters_stay_30_days_and_timers_until_they_are_due() {
    let mut rig = Rig::new();
    let position = rig.place("t", "dead", &[]);
    rig.send_back(position, -1, None).unwrap();
    rig.send("t", "late", &[("TIMER_DELAY_SEC", &(40 * DAY / 1000).to_string())]);
    rig.sweep(30 * DAY);
    assert_eq!((stored(&rig, "t", 0), stored(&rig, "%DLQ%g", 0)), ((1, 1), (0, 1)));
    rig.sweep(10 * DAY + 1);
    assert_eq!(stored(&rig, "%DLQ%g", 0), (1, 1));
    assert_eq!(rig.bodies(pull("t", 0, 1)), ["late"]);
}

#[test]
fn a_lease_goes_with_its_message() {
    let mut rig = Rig::new();
    limit(&mut rig, "t", Retention { bytes: Some(1), age_ms: None });
    rig.send("t", "a", &[]);
    let (queue, invisible_ms, ordered, attempt_id, round) = (Some(0), 1000, true, None, None);
    let pop = Pop {
        reading: reading("t"),
        queue,
        invisible_ms,
        ordered,
        attempt_id,
        from_start: true,
        address: "c".into(),
        round,
    };
    assert_eq!(rig.pop(pop.clone()).unwrap().spans.len(), 1);
    rig.sweep(2000);
    rig.send("t", "b", &[]);
    let spans = rig.pop(pop).unwrap().spans;
    assert_eq!(Vec::from_iter(rig.load(&spans).into_iter().map(|it| it.body)), ["b"]);
}

#[test]
fn deleting_a_topic_counts_what_was_unread() {
    let mut rig = behind();
    rig.broker.delete_topic("t", rig.now);
    assert_eq!(rig.broker.missed_by("g"), 2);
}
