use apogee_broker::{
    ConnectionId, Event, Filter, Found, Pull, Reading, Reason, Role, StartPolicy, Watch, limits,
};
use apogee_store::{Millis, QueueOffset};

use crate::rig::{CLIENT, Rig, consumer, pull, pull_with, reading, to};

#[test]
fn a_message_is_seen_only_once_committed_and_then_wakes_a_waiting_pull() {
    let mut rig = Rig::new();
    assert_eq!(rig.stage(to("t", 0), "a", &[]).unwrap().offset, QueueOffset(0));
    let Found::Nothing(key) = rig.pull(pull("t", 0, 0)).unwrap().found else { panic!("read before commit") };
    let (kept, cancelled) = (Watch { connection: CLIENT, token: 1 }, Watch { connection: CLIENT, token: 2 });
    rig.broker.watch(key, kept);
    rig.broker.watch(key, cancelled);
    rig.broker.unwatch(key, cancelled);
    rig.commit();
    assert_eq!(rig.events(), [Event::Wake(kept)]);
    assert_eq!(rig.bodies(pull("t", 0, 0)), ["a"]);
}

#[test]
fn offsets_go_on_from_what_was_committed_with_or_without_a_checkpoint() {
    let mut rig = Rig::new();
    rig.send("t", "a", &[]);
    rig.checkpoint();
    rig.send("t", "b", &[]);
    rig.stage(to("t", 0), "lost", &[]).unwrap();
    rig.cut_power();
    assert_eq!(rig.send("t", "c", &[]).offset, QueueOffset(2));
    assert_eq!(rig.bodies(pull("t", 0, 0)), ["a", "b", "c"]);
}

#[test]
fn an_offset_outside_the_queue_is_corrected() {
    let mut rig = Rig::new();
    rig.send("t", "a", &[]);
    for (request, next) in
        [(pull("t", 0, 9), 1), (pull("t", 1, 1), 0), (Pull { offset: None, ..pull("t", 0, 0) }, 0)]
    {
        let pulled = rig.pull(request).unwrap();
        assert_eq!((pulled.found, pulled.next), (Found::Moved, QueueOffset(next)));
    }
}

#[test]
fn a_pull_keeps_to_its_limits_but_always_gets_one_message() {
    let mut rig = Rig::new();
    for body in ["a", "b", "c"] {
        rig.send("t", body, &[]);
    }
    assert_eq!(rig.bodies(pull_with(Reading { max_messages: 2, ..reading("t") })), ["a", "b"]);
    assert_eq!(
        rig.bodies(Pull { reading: Reading { max_bytes: 1, ..reading("t") }, ..pull("t", 0, 1) }),
        ["b"]
    );
    assert_eq!(
        rig.pull(Pull { reading: Reading { max_bytes: 1, ..reading("t") }, ..pull("t", 0, 1) }).unwrap().next,
        QueueOffset(2)
    );
}

#[test]
fn tags_select_messages_and_the_pull_moves_past_the_rest() {
    let mut rig = Rig::new();
    for tag in ["a", "b", "标签", "", "*"] {
        rig.send("t", tag, &[("TAGS", tag)]);
    }
    let wanting =
        |tags| pull_with(Reading { filter: Some(Filter::parse("", tags).unwrap()), ..reading("t") });
    assert_eq!(rig.bodies(wanting(" 标签||a ||")), ["a", "标签"]);
    assert_eq!(rig.bodies(wanting("*")).len(), 5);
    let pulled = rig.pull(wanting("z")).unwrap();
    assert_eq!((pulled.found, pulled.next), (Found::NoMatch, QueueOffset(5)));
}

#[test]
fn a_pull_with_no_filter_uses_its_members_and_after_a_restart_its_groups() {
    let mut rig = Rig::new();
    for tag in ["a", "b"] {
        rig.send("t", tag, &[("TAGS", tag)]);
    }
    let bare = |group: &str| pull_with(Reading { group: group.into(), filter: None, ..reading("t") });
    assert_eq!(rig.pull(bare("g")).unwrap_err().reason, Reason::NoSubscription);

    rig.broker
        .heartbeat(CLIENT, "g", consumer("1", Role::Push(StartPolicy::Last), "t", "b"), rig.now)
        .unwrap();
    rig.broker.heartbeat(CLIENT, "all", consumer("1", Role::Broadcast, "t", "a"), rig.now).unwrap();
    rig.broker.heartbeat(ConnectionId(2), "all", consumer("2", Role::Broadcast, "t", "b"), rig.now).unwrap();
    assert_eq!(rig.bodies(bare("all")), ["a"]);
    rig.commit();
    rig.cut_power();
    assert_eq!(rig.bodies(bare("g")), ["b"]);
    assert_eq!(
        rig.bodies(bare("all")),
        ["a", "b"],
        "one broadcaster's tags must not hide another's messages"
    );
}

#[test]
fn a_search_by_time_is_exact_even_if_the_clock_went_back() {
    let mut rig = Rig::new();
    let start = rig.now.0;
    for time in [0, 10, 5, 20] {
        rig.now = Millis(start + time);
        rig.send("t", "m", &[]);
    }
    rig.checkpoint();
    for (time, offset) in [(0, 0), (1, 1), (10, 1), (11, 3), (21, 4)] {
        assert_eq!(
            rig.ask(|broker, _| broker.offset_at("t", 0, Millis(start + time))),
            Ok(QueueOffset(offset))
        );
    }
}

#[test]
fn a_batch_is_stored_whole_or_not_at_all() {
    let mut rig = Rig::new();
    let mut drafts = [rig.draft(b"a", &[], 0).unwrap(), rig.draft(b"b", &[("DELAY", "1")], 0).unwrap()];
    assert_eq!(rig.broker.send(to("t", 0), &mut drafts, rig.now).unwrap_err().reason, Reason::BadMessage);
    assert!(!rig.broker.has_staged());
    drafts[1] = rig.draft(b"b", &[], 0).unwrap();
    rig.broker.send(to("t", 0), &mut drafts, rig.now).unwrap();
    rig.commit();
    assert_eq!(rig.bodies(pull("t", 0, 0)), ["a", "b"]);
}

#[test]
fn what_cannot_be_stored_as_asked_is_refused() {
    let rig = Rig::new();
    let reason =
        |body: &[u8], pairs: &[(&str, &str)]| rig.draft(body, pairs, 0).err().map(|refusal| refusal.reason);
    assert_eq!(reason(&vec![0; 4 << 20], &[]), None);
    assert_eq!(reason(&vec![0; (4 << 20) + 1], &[]), Some(Reason::BadMessage));
    assert_eq!(reason(b"", &[("k", &"v".repeat(limits::PROPERTIES_BYTES))]), Some(Reason::BadMessage));
    assert_eq!(reason(b"", &[("TRAN_MSG", "true"), ("DELAY", "1")]), Some(Reason::BadMessage));
}

#[test]
fn rates_cover_the_last_ten_seconds() {
    let mut rig = Rig::new();
    for _ in 0..5 {
        rig.send("t", "m", &[]);
    }
    rig.read("t");
    let rates =
        |after| Some(rig.broker.statistics(rig.now + after)).map(|it| (it.receive_rate, it.delivery_rate));
    assert_eq!((rates(1000), rates(11_000)), (Some((0.5, 0.5)), Some((0.0, 0.0))));
}

#[test]
fn a_requester_can_be_answered_before_its_first_heartbeat() {
    let mut rig = Rig::new();
    rig.broker.introduce(ConnectionId(2), &"known".into()).unwrap();
    for client_id in ["known", "new"] {
        rig.send("t", "request", &[("REPLY_TO_CLIENT", client_id)]);
    }
    assert_eq!(
        ["known", "new"].map(|id| rig.broker.connection_of(id)),
        [Some(ConnectionId(2)), Some(CLIENT)]
    );
    rig.broker.disconnect(CLIENT);
    assert_eq!(rig.broker.connection_of("new"), None);
}
