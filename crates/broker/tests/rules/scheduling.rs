use apogee_broker::{Destination, Pull, Reason, Role, limits};
use apogee_store::message::Message;
use apogee_store::{Batch, Content, EntryKind, Hold, Origin, Position};

use crate::rig::{Rig, pull, to};

#[test]
fn a_delayed_message_comes_on_time_and_never_early() {
    let at = (Rig::new().now + 1234).to_string();
    let cases: [(&[(&str, &str)], u64); 6] = [
        (&[("DELAY", "2")], 5001),
        (&[("DELAY", "99")], 7_200_001),
        (&[("DELAY", "1"), ("TIMER_DELAY_SEC", "9")], 1001),
        (&[("DELAY", "0"), ("TIMER_DELAY_SEC", "9")], 9001),
        (&[("TIMER_DELAY_MS", "7")], 8),
        (&[("TIMER_DELIVER_MS", &at)], 1234),
    ];
    for (pairs, delay) in cases {
        let mut rig = Rig::new();
        rig.send("t", "m", pairs);
        rig.pass(delay - 1);
        assert_eq!(rig.read("t"), []);
        rig.pass(1);
        assert_eq!(rig.read("t")[0].property("DELAY"), None);
    }
}

#[test]
fn a_malformed_or_distant_time_is_refused_and_a_past_one_means_now() {
    let mut rig = Rig::new();
    for pair in
        [("DELAY", "soon"), ("TIMER_DELAY_SEC", "9223372036854775807"), ("TIMER_DELAY_MS", "34560000001")]
    {
        assert_eq!(rig.stage(to("t", 0), "m", &[pair]).unwrap_err().reason, Reason::BadMessage);
    }
    rig.send("t", "m", &[("TIMER_DELIVER_MS", "5")]);
    assert_eq!(rig.read("t").len(), 1);
}

#[test]
fn a_held_message_is_released_once_wherever_the_power_fails() {
    for checkpoints in 0..8 {
        let mut rig = Rig::new();
        let crash = |rig: &mut Rig, step: u8| {
            if checkpoints & 1 << step != 0 {
                rig.checkpoint();
            }
            rig.cut_power();
        };
        rig.send("t", "m", &[("DELAY", "1")]);
        crash(&mut rig, 0);
        rig.now = rig.now + 1001;
        rig.tick();
        crash(&mut rig, 1);
        rig.pass(0);
        crash(&mut rig, 2);
        rig.pass(60_000);
        assert_eq!(rig.bodies(pull("t", 0, 0)), ["m"]);
    }
}

#[test]
fn a_checkpoint_keeps_a_hold_whose_release_is_under_way() {
    let mut rig = Rig::new();
    rig.send("t", "m", &[("DELAY", "1")]);
    assert_eq!(rig.broker.tick(rig.now + 1001).len(), 1);
    rig.checkpoint();
    rig.cut_power();
    rig.pass(1001);
    assert_eq!(rig.bodies(pull("t", 0, 0)), ["m"]);
}

#[test]
fn a_failed_message_climbs_the_levels_and_ends_as_a_dead_letter() {
    let mut rig = Rig::new();
    rig.join("g", Role::Pull, "t");
    rig.send("t", "m", &[("KEYS", "k"), ("UNIQ_KEY", "id")]);
    let original = rig.read("t").remove(0);
    let mut position = original.position;
    for (attempt, delay) in [(1, 10_000), (2, 30_000)] {
        rig.send_back(position, 0, Some(2)).unwrap();
        rig.pass(delay - 1);
        assert_eq!(rig.read("%RETRY%g").len() as u32, attempt - 1);
        rig.pass(1);
        let retry = rig.read("%RETRY%g").pop().unwrap();
        assert_eq!(retry.reconsume_times, attempt);
        position = retry.position;
    }
    rig.send_back(position, 0, Some(2)).unwrap();

    let dead = rig.read("%DLQ%g").remove(0);
    let origin = format!("7F00000100002A9F{:016X}", original.position.0);
    let kept =
        ["RETRY_TOPIC", "KEYS", "UNIQ_KEY", "ORIGIN_MESSAGE_ID"].map(|name| dead.property(name).unwrap());
    let history =
        ["DLQ_ORIGIN_TOPIC", "DLQ_ORIGIN_MESSAGE_ID", "DLQ_ATTEMPTS", "DLQ_LAST_CLIENT", "DLQ_REASON"];
    assert_eq!(history.map(|name| dead.property(name).unwrap()), ["t", "id", "3", "client", "refused"]);
    assert_eq!((&*dead.body, dead.reconsume_times, kept), ("m", 3, ["t", "k", "id", &*origin]));
}

#[test]
fn the_consumer_can_choose_the_level_or_give_up_and_the_largest_message_keeps_its_id() {
    let mut rig = Rig::new();
    let topic = "t".repeat(limits::TOPIC_NAME_BYTES);
    rig.send(&topic, "m", &[("k", &"v".repeat(limits::PROPERTIES_BYTES - 65))]);
    let position = rig.read(&topic)[0].position;
    rig.send_back(position, 1, None).unwrap();
    rig.send_back(position, -1, None).unwrap();
    rig.pass(1001);
    for copies in ["%RETRY%g", "%DLQ%g"] {
        assert_eq!(
            rig.read(copies)[0].property("UNIQ_KEY"),
            Some(&*format!("7F00000100002A9F{:016X}", position.0))
        );
    }
}

#[test]
fn a_clients_own_retry_is_buried_only_past_the_limit() {
    let mut rig = Rig::new();
    for (body, attempts) in [("again", 2), ("dead", 3)] {
        let draft = rig.draft(body.as_bytes(), &[("DELAY", "1"), ("TRAN_MSG", "true")], attempts).unwrap();
        rig.broker
            .send(Destination { max_retries: Some(2), ..to("%RETRY%g", 0) }, &mut [draft], rig.now)
            .unwrap();
    }
    rig.commit();
    assert_eq!(rig.bodies(pull("%DLQ%g", 0, 0)), ["dead"]);
    rig.pass(1001);
    assert_eq!(rig.bodies(pull("%RETRY%g", 0, 0)), ["again"]);
}

#[test]
fn even_a_perfect_forgery_inside_a_body_cannot_be_read_or_retried() {
    // A client could not forge a checksum, which takes the store's id. That is drawn from this generator.
    fastrand::seed(1);
    let mut rig = Rig::new();
    rig.join("g", Role::Pull, "t");
    rig.send("t", "real", &[]);
    // The next entry has a 72-byte header; its record has an 18-byte envelope and 88 bytes before the body.
    let inside = rig.log.end().position + (72 + 18 + 88);
    let forged = record_as_if_at(inside, &mut rig);
    let draft = rig.draft(&forged, &[], 0).unwrap();
    rig.broker.send(to("t", 0), &mut [draft], rig.now).unwrap();
    rig.commit();

    assert!(rig.log.reader().record(inside, &mut Vec::new()).unwrap().is_some(), "the forgery is perfect");
    assert_eq!(rig.send_back(inside, 0, None).unwrap_err().reason, Reason::NoMessage);
    let read = rig.with_record(inside, |broker, found, _| broker.read(inside, found, false).map(drop));
    assert!(matches!(read, Err(apogee_broker::Stop::Refused(_))));
}

/// The bytes that a copy of the first message of `t` would have at `position`, taken from another log.
fn record_as_if_at(position: Position, rig: &mut Rig) -> Vec<u8> {
    let (real, mut buffer) = (rig.read("t")[0].position, Vec::new());
    let Content::Message(envelope, message) =
        rig.log.reader().known_record(real, &mut buffer).unwrap().content
    else {
        panic!("a message was sent");
    };
    fastrand::seed(1);
    let (mut other, mut batch) = (Rig::new(), Batch::default());
    batch.push_fact(&vec![0; position.0 as usize - 72 - 10]);
    batch.push_message(envelope, &Message { reconsume_times: 7, ..message });
    other.log.append(EntryKind::Batch, Origin::default(), &mut batch).unwrap();
    let mut forged = Vec::new();
    other.log.reader().known_record(position, &mut forged).unwrap();
    forged
}

#[test]
fn a_timer_can_be_recalled_until_it_is_due() {
    let mut rig = Rig::new();
    let due = rig.now + 1000;
    let [recalled, late] = ["recalled", "late"]
        .map(|body| Hold { due, position: rig.place("t", body, &[("TIMER_DELIVER_MS", &due.to_string())]) });
    let recall = |rig: &mut Rig, topic, hold: Hold| {
        rig.with_record(hold.position, |broker, record, now| broker.recall(topic, hold, record, now))
    };
    assert!(
        recall(&mut rig, "other", late).is_err()
            && recall(&mut rig, "t", Hold { due: due + 1, ..late }).is_err()
    );
    assert_eq!((recall(&mut rig, "t", recalled), recall(&mut rig, "t", recalled)), (Ok(()), Ok(())));
    rig.commit();
    rig.cut_power();
    rig.pass(1000);
    rig.now = Rig::new().now;
    assert_eq!(
        recall(&mut rig, "t", late).unwrap_err().reason,
        Reason::NoMessage,
        "even with the clock set back"
    );
    assert_eq!(rig.bodies(pull("t", 0, 0)), ["late"]);
}

#[test]
fn timers_that_went_to_disk_fire_once_and_in_order_through_crashes() {
    const COUNT: u64 = 24_000;
    let mut rig = Rig::new();
    let start = rig.now;
    let due = |number: u64| start + 1000 + number * 7919 % COUNT;
    for number in 0..COUNT {
        let time = due(number).to_string();
        rig.stage(to("t", 0), &time, &[("TIMER_DELIVER_MS", &time)]).unwrap();
        if number % 12_000 == 11_999 {
            rig.checkpoint();
        }
    }
    let far = Hold {
        due: start + 20_000,
        position: rig.place("t", "recalled", &[("TIMER_DELIVER_MS", &(start + 20_000).to_string())]),
    };
    for _ in 0..1000 {
        rig.stage(to("filler", 0), "", &[("DELAY", "18")]).unwrap();
    }
    (0..2).for_each(|_| rig.checkpoint());
    rig.with_record(far.position, |broker, record, now| broker.recall("t", far, record, now)).unwrap();
    for step in 0..9 {
        rig.pass(3000);
        if step % 3 == 1 {
            rig.checkpoint();
        }
        rig.cut_power();
    }

    let mut fired = Vec::new();
    while let more @ [_, ..] = &rig
        .bodies(Pull { offset: Some(apogee_store::QueueOffset(fired.len() as u64)), ..pull("t", 0, 0) })[..]
    {
        fired.extend_from_slice(more);
    }
    assert!(fired.into_iter().eq((0..COUNT).map(|step| (start + 1000 + step).to_string())));
    assert_eq!(rig.broker.statistics(rig.now).held, 1000);
}

#[test]
fn a_repeated_recall_that_a_crash_cuts_short_does_not_revive_the_timer() {
    let mut rig = Rig::new();
    let position = rig.place("t", "recalled", &[("TIMER_DELAY_MS", "999")]);
    let hold = Hold { due: rig.now + 1000, position };
    let recall = |rig: &mut Rig| {
        rig.with_record(position, |broker, found, now| broker.recall("t", hold, found, now)).unwrap()
    };
    recall(&mut rig);
    rig.checkpoint_during(recall);
    rig.cut_power();
    rig.pass(2000);
    assert_eq!(rig.read("t"), []);
}
