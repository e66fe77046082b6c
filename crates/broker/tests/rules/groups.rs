use apogee_broker::{ConnectionId, Event, GroupConfig, Reason, Role, Settings};

use crate::rig::{Rig, consumer, pull};

fn beat(rig: &mut Rig, connection: u64, client_id: &str) {
    rig.broker
        .heartbeat(ConnectionId(connection), "g", consumer(client_id, Role::Pull, "t", "*"), rig.now)
        .unwrap();
}

/// The connections that have been asked to rebalance since the last call.
fn told(rig: &mut Rig) -> Vec<u64> {
    let connection = |event| match event {
        Event::Rebalance { connection, .. } => connection.0,
        Event::Wake(_) => panic!("no pull waits"),
    };
    rig.events().into_iter().map(connection).collect()
}

#[test]
fn members_are_told_of_each_change_and_of_nothing_else() {
    let mut rig = Rig::new();
    beat(&mut rig, 1, "b");
    beat(&mut rig, 2, "a");
    beat(&mut rig, 3, "c");
    assert_eq!(told(&mut rig), [1, 1, 2, 1, 2, 3]);
    beat(&mut rig, 1, "b");
    assert_eq!(told(&mut rig), [0; 0]);
    assert_eq!(rig.broker.members("g"), ["a", "b", "c"]);
    rig.broker.unregister("g", "c");
    assert_eq!(told(&mut rig), [1, 2]);
    rig.broker.disconnect(ConnectionId(1));
    assert_eq!((told(&mut rig), rig.broker.members("g")), (vec![2], vec!["a".into()]));
}

#[test]
fn a_client_that_reconnects_is_listed_once_and_outlives_its_old_connection() {
    let mut rig = Rig::new();
    beat(&mut rig, 1, "a");
    beat(&mut rig, 2, "a");
    assert_eq!(rig.broker.members("g"), ["a"]);
    rig.broker.disconnect(ConnectionId(1));
    assert_eq!(rig.broker.members("g"), ["a"]);
}

#[test]
fn a_silent_member_expires() {
    let mut rig = Rig::new();
    beat(&mut rig, 1, "silent");
    for _ in 0..5 {
        assert!(rig.broker.members("g").contains(&"silent".into()));
        beat(&mut rig, 2, "alive");
        rig.pass(30_000);
    }
    assert_eq!(rig.broker.members("g"), ["alive"]);
}

#[test]
fn a_consumer_that_came_before_its_topic_is_told_more_than_once() {
    let mut rig = Rig::new();
    beat(&mut rig, 1, "a");
    told(&mut rig);
    rig.send("t", "m", &[]);
    for wait in [0, 1000, 2000] {
        rig.pass(wait);
        assert!(told(&mut rig).contains(&1));
    }
    rig.pass(5000);
    assert_eq!(told(&mut rig), [0; 0]);
}

#[test]
fn with_auto_creation_off_a_group_must_be_created() {
    let mut rig = Rig::with(Settings { auto_create_groups: false, ..Settings::default() });
    rig.send("t", "m", &[]);
    let refusal = rig.pull(pull("t", 0, 0)).unwrap_err();
    assert!(refusal.reason == Reason::NoGroup && refusal.text.contains("mqadmin updateSubGroup"));
    rig.broker.put_group("g", GroupConfig::default()).unwrap();
    assert_eq!(rig.read("t").len(), 1);
    rig.broker.put_group("g", GroupConfig { may_consume: false, ..GroupConfig::default() }).unwrap();
    assert_eq!(rig.pull(pull("t", 0, 0)).unwrap_err().reason, Reason::Forbidden);
}
