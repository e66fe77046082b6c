use apogee_broker::{ConnectionId, Event, GroupConfig, Reason, Role, Settings};

use crate::rig::{CLIENT, Rig, consumer, pull};

fn beat(rig: &mut Rig, connection: u64, client_id: &str) {
    rig.broker
        .heartbeat(ConnectionId(connection), "g", consumer(client_id, Role::Pull, "t", "*"), rig.now)
        .unwrap();
}

/// The connections that have been asked to rebalance since the last call.
fn told(rig: &mut Rig) -> Vec<u64> {
    let connection = |event| match event {
        Event::Rebalance { connection, .. } => connection.0,
        other => panic!("unexpected {other:?}"),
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

/// Two members, and a restart that neither has noticed.
fn restarted() -> Rig {
    let mut rig = Rig::new();
    rig.send("t", "m", &[]);
    beat(&mut rig, 7, "a");
    beat(&mut rig, 8, "b");
    beat(&mut rig, 9, "left");
    rig.broker.disconnect(ConnectionId(9));
    rig.broker.begin_stopping(rig.now);
    rig.broker.disconnect(ConnectionId(8));
    rig.commit();
    rig.cut_power();
    rig
}

#[test]
fn after_a_restart_old_members_count_only_while_one_shows_signs_of_life() {
    let mut rig = restarted();
    let asker = ConnectionId(2);
    beat(&mut rig, 2, "new");
    assert_eq!(rig.broker.members_for(asker, "g"), ["new"]);
    rig.read("t");
    assert_eq!(rig.broker.members_for(asker, "g"), ["a", "b", "new"]);
    told(&mut rig);
    rig.pass(35_000);
    assert_eq!((told(&mut rig).contains(&2), rig.broker.members_for(asker, "g")), (true, vec!["new".into()]));

    let mut rig = restarted();
    rig.read("t");
    beat(&mut rig, CLIENT.0, "a");
    assert_eq!(rig.broker.members_for(asker, "g"), ["a"]);
}

#[test]
fn a_client_stranded_by_a_restart_is_made_to_drop_and_retake_its_queues() {
    let mut rig = restarted();
    rig.broker.note_commit(CLIENT, "g", "t", 0);
    assert_eq!(told(&mut rig), [CLIENT.0]);
    assert_eq!(rig.broker.members_for(CLIENT, "g"), ["apogee-restarting"]);
    assert_eq!(told(&mut rig), [CLIENT.0]);
    assert_eq!(rig.broker.members_for(CLIENT, "g"), ["a", "b"]);

    rig.pull(pull("t", 1, 0)).unwrap();
    (0..2).for_each(|queue| rig.broker.note_commit(CLIENT, "g", "t", queue));
    assert_eq!(told(&mut rig), [0; 0]);
}

#[test]
fn a_client_cut_off_with_its_relay_keeps_its_queues_if_it_shows_itself_soon() {
    let asker = ConnectionId(2);
    let cut_off = || {
        let mut rig = Rig::new();
        rig.send("t", "m", &[]);
        beat(&mut rig, 7, "relayed");
        beat(&mut rig, asker.0, "direct");
        rig.pass(20_000);
        told(&mut rig);
        rig.broker.lose_touch(ConnectionId(7), rig.now);
        assert_eq!(told(&mut rig), [0; 0]);
        rig
    };

    let mut rig = cut_off();
    rig.read("t");
    rig.pass(8000);
    assert_eq!(rig.broker.members_for(asker, "g"), ["direct", "relayed"]);

    let mut rig = cut_off();
    rig.pass(8000);
    assert_eq!((told(&mut rig), rig.broker.members_for(asker, "g")), (vec![asker.0], vec!["direct".into()]));
}
