use apogee_broker::{Role, Settings, StartPolicy, TopicConfig};
use apogee_store::QueueOffset;

use crate::rig::{Rig, to};

const HOUR: u64 = 3_600_000;
const FIRST: Role = Role::Push(StartPolicy::First);
const LAST: Role = Role::Push(StartPolicy::Last);
const TIMESTAMP: Role = Role::Push(StartPolicy::Timestamp);

fn start(rig: &Rig, group: &str, topic: &str, queue: u32) -> Option<u64> {
    rig.broker.resume_offset(group, topic, queue, rig.now).map(|offset| offset.0)
}

/// Where a new group of each kind starts in queue 0 of `t`.
fn starts(rig: &mut Rig) -> [Option<u64>; 4] {
    [FIRST, LAST, TIMESTAMP, Role::Pull].map(|role| {
        let group = format!("g{}", rig.broker.groups_of_topic("t").len());
        rig.join(&group, role, "t");
        start(rig, &group, "t", 0)
    })
}

#[test]
fn a_topic_is_new_until_an_hour_after_its_first_subscriber() {
    let mut rig = Rig::new();
    rig.send("t", "m", &[]);
    rig.pass(100 * HOUR);
    assert_eq!(starts(&mut rig), [Some(0), Some(0), None, Some(0)]);
    rig.pass(HOUR - 1);
    rig.cut_power();
    assert_eq!(starts(&mut rig), [Some(0), Some(0), None, Some(0)]);
    rig.pass(1);
    assert_eq!(starts(&mut rig), [Some(0), Some(1), None, None]);
    assert_eq!(start(&rig, "g1", "t", 0), Some(0), "it subscribed while the topic was new");
}

#[test]
fn last_means_the_end_as_of_the_first_subscription() {
    let mut rig = Rig::with(Settings { new_topic_period_ms: 0, ..Settings::default() });
    rig.send("t", "before", &[]);
    rig.join("g", LAST, "t");
    rig.send("t", "after", &[]);
    rig.cut_power();
    rig.join("g", LAST, "t");
    assert_eq!(start(&rig, "g", "t", 0), Some(1));
}

#[test]
fn what_came_after_the_subscription_is_read_from_its_start() {
    for role in [LAST, TIMESTAMP, Role::Pull] {
        let mut rig = Rig::with(Settings { new_topic_period_ms: 0, ..Settings::default() });
        rig.send("grown", "m", &[]);
        rig.join("g", role, "grown");
        rig.join("g", role, "later");
        rig.broker.put_topic("grown", TopicConfig::with_queues(5), rig.now).unwrap();
        let places = [("grown", 4), ("later", 0), ("%RETRY%g", 0)];
        for (topic, queue) in places {
            rig.stage(to(topic, queue), "m", &[]).unwrap();
        }
        rig.commit();
        assert_eq!(places.map(|(topic, queue)| start(&rig, "g", topic, queue)), [Some(0); 3]);
    }
}

#[test]
fn a_committed_offset_wins_and_reaches_the_disk_unasked() {
    let mut rig = Rig::new();
    rig.send("t", "m", &[]);
    rig.join("g", FIRST, "t");
    rig.commit();
    rig.broker.commit_offset("g", "t", 0, QueueOffset(1), rig.now).unwrap();
    assert!(!rig.broker.has_staged(), "an offset alone does not cost a sync");
    rig.pass(200);
    rig.cut_power();
    assert_eq!(start(&rig, "g", "t", 0), Some(1));
}
