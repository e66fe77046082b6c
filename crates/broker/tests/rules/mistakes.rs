use apogee_broker::{ConnectionId, Found, Mistake, Pull, Reading, Role, Watch};

use crate::rig::{CLIENT, Rig, consumer, pull_with, reading};

const OTHER: ConnectionId = ConnectionId(2);

fn beat(rig: &mut Rig, connection: ConnectionId, id: &str, role: Role, [topic, tags]: [&str; 2]) {
    rig.broker.heartbeat(connection, "g", consumer(id, role, topic, tags), rig.now).unwrap();
}

fn mistakes(rig: &Rig) -> Vec<Mistake> {
    rig.broker.findings().iter().map(|finding| finding.mistake).collect()
}

fn as_member() -> Pull {
    pull_with(Reading { filter: None, ..reading("t") })
}

/// This member wants `a`, and the other `b`.
fn disputed(role: Role) -> Rig {
    let mut rig = Rig::new();
    for tag in ["a", "c", "b", "a"] {
        rig.send("t", tag, &[("TAGS", tag)]);
    }
    beat(&mut rig, CLIENT, "old", role, ["t", "a"]);
    beat(&mut rig, OTHER, "new", role, ["t", "b"]);
    rig
}

#[test]
fn a_message_that_only_another_member_wants_becomes_a_dead_letter() {
    let mut rig = disputed(Role::Pull);
    let [finding] = &rig.broker.findings()[..] else { panic!("expected one finding") };
    assert!(finding.text.contains(r#""a" for "old", "b" for "new""#), "{finding:?}");
    assert!(
        rig.pull(as_member()).unwrap().is_tentative,
        "it must not move on before the dead letter is safe"
    );
    assert_eq!(rig.bodies(as_member()), ["a", "a"]);
    rig.commit();
    let dead: Vec<_> = rig
        .read("%DLQ%g")
        .iter()
        .map(|it| (it.body.clone(), it.property("DLQ_REASON").map(String::from)))
        .collect();
    assert_eq!(dead, [("b".into(), Some("filter-mismatch".into()))]);

    beat(&mut rig, OTHER, "new", Role::Pull, ["t", " a || a"]);
    assert_eq!(mistakes(&rig), []);
}

#[test]
fn an_ordered_queue_waits_until_the_subscriptions_agree() {
    let mut rig = disputed(Role::Pull);
    rig.broker.lock_queue("g", "old", "t", 0, rig.now).unwrap();
    let first = rig.pull(as_member()).unwrap();
    let rest = Pull { offset: Some(first.next), ..as_member() };
    let Found::Nothing(key) = rig.pull(rest.clone()).unwrap().found else {
        panic!("it moved past {first:?}")
    };
    let watch = Watch { connection: CLIENT, token: 1 };
    rig.broker.watch(key, watch);
    beat(&mut rig, CLIENT, "old", Role::Pull, ["t", "b"]);
    assert!(rig.events().contains(&apogee_broker::Event::Wake(watch)));
    assert_eq!(rig.bodies(rest), ["b"]);
}

#[test]
fn broadcasters_may_differ() {
    let mut rig = disputed(Role::Broadcast);
    assert_eq!((rig.bodies(as_member()).len(), mistakes(&rig)), (2, vec![]));
    assert_eq!(rig.broker.topic_config("%DLQ%g"), None);
}

#[test]
fn different_topics_are_a_finding_until_the_odd_member_leaves() {
    let mut rig = Rig::new();
    beat(&mut rig, CLIENT, "x", Role::Pull, ["t", "*"]);
    beat(&mut rig, OTHER, "y", Role::Pull, ["u", "*"]);
    assert_eq!(mistakes(&rig), [Mistake::MixedTopics]);
    assert!(rig.broker.findings()[0].text.contains(r#"t is not read by "y", u is not read by "x""#));
    rig.broker.disconnect(OTHER);
    assert_eq!(mistakes(&rig), []);
}

#[test]
fn one_id_on_two_connections_is_a_twin_only_if_both_are_alive() {
    let mut rig = Rig::new();
    for connection in [CLIENT, OTHER, OTHER] {
        beat(&mut rig, connection, "same", Role::Pull, ["t", "*"]);
    }
    assert!(rig.events().contains(&apogee_broker::Event::Probe { connection: CLIENT }));
    rig.broker.members_for(OTHER, "g");
    assert_eq!(mistakes(&rig), []);
    rig.broker.members_for(CLIENT, "g");
    assert_eq!(mistakes(&rig), [Mistake::TwinClientId]);
    rig.broker.disconnect(CLIENT);
    assert_eq!(mistakes(&rig), []);
}

#[test]
fn a_restart_during_or_after_a_dispute_skips_nothing() {
    let mut rig = disputed(Role::Pull);
    rig.commit();
    rig.cut_power();
    for (connection, id, tags) in [(CLIENT, "old", "a"), (OTHER, "new", "b")] {
        assert!(matches!(rig.pull(as_member()).unwrap().found, Found::Nothing(_)));
        beat(&mut rig, connection, id, Role::Pull, ["t", tags]);
    }
    assert_eq!(rig.bodies(as_member()), ["a", "a"]);

    rig.broker.disconnect(OTHER);
    rig.commit();
    rig.cut_power();
    assert_eq!(rig.bodies(as_member()), ["a", "a"], "the filter of the member that left is forgotten");
    assert_eq!(rig.read("%DLQ%g").len(), 1);
}
