use apogee_broker::{
    Assignment, ConnectionId, Event, Filter, GroupConfig, Handle, Pop, Reading, Reason, ResetTarget, Role,
    TopicConfig, Watch,
};
use apogee_store::{Millis, QueueOffset};

use crate::rig::{CLIENT, Rig, consumer, reading, to};

fn request() -> Pop {
    Pop {
        reading: reading("t"),
        queue: None,
        invisible_ms: 1000,
        ordered: false,
        attempt_id: None,
        from_start: true,
        address: "address".into(),
        round: None,
    }
}

/// Commits the POP. Each message is given as its body and the number of earlier deliveries.
fn pop(rig: &mut Rig, request: Pop) -> (Vec<String>, Vec<Handle<'static>>) {
    let popped = rig.pop(request).unwrap();
    rig.commit();
    let messages = rig.load(&popped.spans).into_iter().zip(popped.retries);
    let handle =
        |(queue, offset)| Handle { group: "g", topic: "t", queue, offset, granted_at: popped.granted_at };
    messages.map(|(message, retries)| (format!("{}{retries}", message.body), handle(message.place))).unzip()
}

fn with_messages(bodies: &[&str]) -> Rig {
    let mut rig = Rig::new();
    for body in bodies {
        rig.send("t", body, &[("name", body)]);
    }
    rig
}

#[test]
fn an_unacknowledged_message_returns_and_an_acknowledged_one_never_does() {
    for checkpoint in [Rig::commit, Rig::checkpoint] {
        let mut rig = with_messages(&["a", "b", "c"]);
        let (bodies, handles) = pop(&mut rig, request());
        assert_eq!(bodies, ["a0", "b0", "c0"]);
        rig.broker.ack(handles[1]).unwrap();
        checkpoint(&mut rig);
        rig.cut_power();

        let watch = Watch { connection: CLIENT, token: 1 };
        rig.pass(999);
        let key = rig.pop(request()).unwrap().wait.unwrap();
        rig.broker.watch(key, watch);
        rig.pass(1);
        assert_eq!(rig.events(), [Event::Wake(watch)]);
        assert_eq!(pop(&mut rig, request()).0, ["a1", "c1"]);
        assert_eq!(rig.broker.committed_offset("g", "t", 0), Some(QueueOffset(0)));

        handles.iter().for_each(|&late| rig.broker.ack(late).unwrap());
        rig.pass(60_000);
        assert_eq!(
            (pop(&mut rig, request()).0.len(), rig.broker.committed_offset("g", "t", 0)),
            (0, Some(QueueOffset(3)))
        );
    }
}

#[test]
fn only_the_latest_handle_can_change_the_invisible_time() {
    let mut rig = with_messages(&["a"]);
    let first = pop(&mut rig, request()).1[0];
    rig.pass(500);
    rig.broker.change_lease(first, 5000, rig.now).unwrap();
    assert_eq!(rig.broker.change_lease(first, 1, rig.now).unwrap_err().reason, Reason::NoLease);
    rig.pass(4999);
    assert_eq!(pop(&mut rig, request()).0, [""; 0]);
    rig.pass(1);
    assert_eq!(pop(&mut rig, request()).0, ["a1"]);
}

#[test]
fn a_message_out_of_attempts_becomes_a_dead_letter_once() {
    let mut rig = with_messages(&["a"]);
    rig.broker.put_group("g", GroupConfig { max_retries: 1, ..GroupConfig::default() }).unwrap();
    for expected in [&["a0"][..], &["a1"], &[], &[]] {
        assert_eq!(pop(&mut rig, request()).0, expected);
        rig.cut_power();
        rig.pass(1000);
    }
    let [dead] = &rig.read("%DLQ%g")[..] else { panic!("expected one dead letter") };
    let history = ["DLQ_ORIGIN_TOPIC", "DLQ_ATTEMPTS", "DLQ_LAST_CLIENT", "DLQ_REASON"];
    assert_eq!(history.map(|name| dead.property(name).unwrap()), ["t", "2", "address", "timed-out"]);
}

#[test]
fn an_ordered_queue_gives_nothing_new_until_all_is_acknowledged() {
    let mut rig = with_messages(&["a", "b", "c"]);
    let ordered = |attempt: &str| Pop {
        reading: Reading { max_messages: 2, ..reading("t") },
        ordered: true,
        attempt_id: Some(attempt.into()),
        ..request()
    };
    assert_eq!(pop(&mut rig, ordered("1")).0, ["a0", "b0"]);
    assert_eq!(pop(&mut rig, ordered("2")).0, [""; 0]);
    let (again, handles) = pop(&mut rig, ordered("1"));
    assert_eq!(again, ["a0", "b0"]);
    rig.broker.ack(handles[0]).unwrap();
    rig.pass(1000);
    assert_eq!(pop(&mut rig, ordered("3")).0, ["b1"]);
    rig.broker.ack(handles[1]).unwrap();
    assert_eq!(pop(&mut rig, ordered("4")).0, ["c0"]);
}

#[test]
fn a_filter_applies_to_every_queue_and_moves_the_offset_on() {
    let mut rig = with_messages(&["a", "b"]);
    rig.stage(to("t", 2), "c", &[("name", "c")]).unwrap();
    rig.checkpoint();
    let filtered = || Pop {
        reading: Reading { filter: Filter::parse("SQL92", "name <> 'a'").ok(), ..reading("t") },
        ..request()
    };
    let mut bodies: Vec<_> = (0..3).flat_map(|_| pop(&mut rig, filtered()).0).collect();
    bodies.sort();
    assert_eq!(bodies, ["b0", "c0"]);
    assert_eq!(rig.broker.committed_offset("g", "t", 0), Some(QueueOffset(1)));
}

#[test]
fn a_priority_topic_serves_the_highest_first() {
    let mut rig = Rig::new();
    rig.broker
        .put_topic("t", TopicConfig { by_priority: true, ..TopicConfig::with_queues(8) }, rig.now)
        .unwrap();
    for level in ["1", "5", "0", "7", "3", "50"] {
        rig.send("t", &format!("{level}/"), &[("_SYS_MSG_PRIORITY_", level)]);
    }
    assert_eq!(pop(&mut rig, request()).0, ["7/0", "50/0", "5/0", "3/0", "1/0", "0/0"]);
}

#[test]
fn a_reset_ends_the_leases_and_their_handles() {
    let mut rig = with_messages(&["a", "b"]);
    let old = pop(&mut rig, request()).1;
    rig.pass(1);
    rig.ask(|broker, _| broker.reset_offsets("g", "t", None, ResetTarget::Time(Millis(0)), true)).unwrap();
    assert!(rig.broker.ack(old[0]).is_err());
    assert_eq!(pop(&mut rig, request()).0, ["a0", "b0"]);
    assert!(rig.broker.ack(old[0]).is_err());
}

#[test]
fn the_broker_divides_queues_as_clients_do() {
    let mut rig = with_messages(&["a"]);
    for (connection, id) in [(1, "z"), (2, "x"), (3, "y")] {
        rig.broker
            .heartbeat(ConnectionId(connection), "g", consumer(id, Role::Pull, "t", "*"), rig.now)
            .unwrap();
    }
    let shares = |rig: &Rig, strategy| {
        ["x", "y", "z"].map(|id| rig.broker.assignment("g", "t", id, Some(strategy)).unwrap())
    };
    assert_eq!(shares(&rig, "AVG"), [vec![0, 1], vec![2], vec![3]].map(Assignment::Pull));
    assert_eq!(shares(&rig, "AVG_BY_CIRCLE"), [vec![0, 3], vec![1], vec![2]].map(Assignment::Pull));
    rig.broker.set_pop_mode("g", "t", true).unwrap();
    assert_eq!(shares(&rig, "AVG")[0], Assignment::Pop);
}
