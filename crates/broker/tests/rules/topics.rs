use apogee_broker::{
    Asker, Destination, Found, Permission, Reading, Reason, Settings, TopicConfig, WatchKey,
};

use crate::rig::{Rig, pull, pull_with, reading, to};

#[test]
fn a_first_send_creates_the_queues_that_its_producer_was_shown() {
    let mut rig = Rig::new();
    let cases = [
        (None, Asker::Patient, 4),
        (Some(2), Asker::Patient, 2),
        (Some(99), Asker::Patient, 8),
        (Some(2), Asker::Impatient, 4),
    ];
    for (number, (queues_if_new, asker, queues)) in cases.into_iter().enumerate() {
        let name = format!("t{number}");
        rig.stage(Destination { queues_if_new, asker, ..to(&name, 0) }, "m", &[]).unwrap();
        assert_eq!(rig.broker.route(&name, Asker::Patient), Ok(TopicConfig::with_queues(queues)));
        assert_eq!(rig.stage(to(&name, queues), "m", &[]).unwrap_err().reason, Reason::BadArgument);
    }
}

#[test]
fn asking_for_a_route_creates_nothing() {
    let mut rig = Rig::new();
    assert_eq!(rig.broker.route("t", Asker::Patient).unwrap_err().reason, Reason::NoTopic);
    assert_eq!(rig.broker.route("t", Asker::Impatient), Ok(TopicConfig::with_queues(4)));
    assert_eq!(rig.broker.route("%RETRY%g", Asker::Patient), Ok(TopicConfig::with_queues(1)));
    for template in ["TBW102", "AUTO_CREATE_TOPIC_KEY"] {
        assert_eq!(rig.broker.route(template, Asker::Patient).unwrap().write_queues, 8);
        assert_eq!(rig.stage(to(template, 0), "m", &[]).unwrap_err().reason, Reason::Forbidden);
    }
    let early = rig.pull(pull_with(Reading { asker: Asker::Impatient, ..reading("t") })).unwrap();
    assert_eq!(early.found, Found::Nothing(WatchKey::Change));
    assert_eq!(rig.broker.topic_names(), ["TBW102"]);
    assert_eq!(rig.broker.obstacle_to_sending("t"), None);
}

#[test]
fn with_auto_creation_off_a_missing_topic_is_explained() {
    let mut rig = Rig::with(Settings { auto_create_topics: false, ..Settings::default() });
    assert!(
        rig.broker.route("TBW102", Asker::Patient).is_err()
            && rig.broker.route("t", Asker::Impatient).is_err()
    );
    let refusal = rig.stage(to("t", 0), "m", &[]).unwrap_err();
    assert!(refusal.reason == Reason::NoTopic && refusal.text.contains("mqadmin updateTopic"));
    assert_eq!(rig.broker.obstacle_to_sending("t"), Some(refusal));
}

#[test]
fn the_narrower_of_the_topics_and_the_brokers_permission_holds() {
    for (broker, topic, writes, reads) in [
        (6, 2, true, false),
        (6, 4, false, true),
        (6, 6, true, true),
        (4, 6, false, true),
        (2, 6, true, false),
    ] {
        let mut rig = Rig::with(Settings { permission: Permission(broker), ..Settings::default() });
        let config = TopicConfig { permission: Permission(topic), ..TopicConfig::with_queues(1) };
        rig.broker.put_topic("t", config, rig.now).unwrap();
        assert_eq!(rig.broker.route("t", Asker::Patient).unwrap().permission, Permission(broker & topic));
        assert_eq!(
            (rig.stage(to("t", 0), "m", &[]).is_ok(), rig.pull(pull("t", 0, 0)).is_ok()),
            (writes, reads)
        );
        assert_eq!(rig.broker.obstacle_to_sending("t").is_none(), writes);
    }
}

#[test]
fn an_illegal_name_is_refused_and_quoted_as_text() {
    let mut rig = Rig::new();
    assert!(rig.stage(to(&"a".repeat(127), 0), "m", &[]).is_ok());
    for name in ["", "../x", "a b", "主题", "\x1b[2J\n", &"a".repeat(128), &"a".repeat(1 << 20), "%RETRY%"]
    {
        let refusal = rig.stage(to(name, 0), "m", &[]).unwrap_err();
        assert_eq!(refusal.reason, Reason::BadArgument);
        assert!(refusal.text.len() < 400 && !refusal.text.contains(char::is_control));
    }
}
