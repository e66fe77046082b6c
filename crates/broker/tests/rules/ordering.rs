use apogee_broker::{ConnectionId, Destination, Role};

use crate::rig::{Rig, consumer, pull, to};

fn lock(rig: &mut Rig, client_id: &str) -> bool {
    let granted = rig.broker.lock_queue("g", client_id, "t", 0, rig.now).unwrap();
    rig.commit();
    granted
}

fn contenders() -> Rig {
    let mut rig = Rig::new();
    for (connection, id) in [(1, "a"), (2, "b")] {
        rig.broker
            .heartbeat(ConnectionId(connection), "g", consumer(id, Role::Pull, "t", "*"), rig.now)
            .unwrap();
    }
    assert!(lock(&mut rig, "a") && !lock(&mut rig, "b"));
    rig.events();
    rig
}

#[test]
fn a_lock_is_handed_over_on_release_and_the_waiter_is_told() {
    let mut rig = contenders();
    rig.broker.unlock_queue("g", "b", "t", 0);
    assert!(rig.events().is_empty() && !lock(&mut rig, "b"));
    rig.broker.unlock_queue("g", "a", "t", 0);
    assert!(rig.events().iter().any(|event| event.connection() == ConnectionId(2)) && lock(&mut rig, "b"));
}

#[test]
fn a_lock_outlasts_a_restart_and_the_time_that_a_vanished_owner_trusts_it() {
    let mut rig = contenders();
    rig.cut_power();
    assert!(!lock(&mut rig, "b") && lock(&mut rig, "a"));

    let mut rig = contenders();
    rig.broker.disconnect(ConnectionId(1));
    rig.pass(30_000);
    assert!(!lock(&mut rig, "b"));
    rig.events();
    rig.pass(2000);
    assert!(!rig.events().is_empty() && lock(&mut rig, "b"));
}

#[test]
fn an_ordered_consumer_that_gives_up_makes_a_dead_letter() {
    let mut rig = contenders();
    let draft = rig.draft(b"m", &[("DELAY", "3")], 2).unwrap();
    rig.broker
        .send(Destination { max_retries: Some(2), ..to("%RETRY%g", 0) }, &mut [draft], rig.now)
        .unwrap();
    rig.commit();
    assert_eq!(rig.receive(pull("%DLQ%g", 0, 0))[0].property("DLQ_ATTEMPTS"), Some("3"));
}
