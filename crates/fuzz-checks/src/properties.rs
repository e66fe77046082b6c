//! A message's properties, and the draft that the broker makes from them.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::LazyLock;

use apogee_broker::{Draft, Reason, Settings, Submission};
use apogee_store::Millis;
use apogee_wire::message::properties;

use crate::cut;

static SETTINGS: LazyLock<Settings> = LazyLock::new(Settings::default);

pub fn check(input: &[u8]) {
    let text = &*String::from_utf8_lossy(input);
    let entries: Vec<_> = (text.split('\u{2}').filter_map(|entry| entry.split_once('\u{1}')))
        .filter(|(name, value)| !name.is_empty() && !value.is_empty())
        .collect();
    assert_eq!(properties::iter(text).collect::<Vec<_>>(), entries);
    let last = |name| entries.iter().rfind(|entry| entry.0 == name).map(|entry| entry.1);

    // Values and the tails of names are asked for too, since they must not pass for names.
    let words = text.split(['\u{1}', '\u{2}']).skip(cut(input, 8)).take(8);
    let tails = words.clone().map(|word| &word[word.ceil_char_boundary(1)..]);
    for name in words.chain(tails).filter(|name| !name.is_empty()) {
        assert_eq!(properties::get(text, name), last(name));
    }

    let unwanted = |name: &str| name.len().is_multiple_of(2);
    let mut kept = properties::without(text, unwanted);
    assert!(properties::iter(&kept).eq(entries.iter().copied().filter(|(name, _)| !unwanted(name))));
    properties::push_if_room(&mut kept, "id", text);
    assert!(properties::get(&kept, "id").is_none_or(|value| value == text));

    let made = draft(text);
    match &made {
        Ok(draft) => assert_eq!(draft.unique_id(), last(properties::UNIQUE_ID)),
        Err(refusal) => assert!(refusal.reason == Reason::BadMessage && refusal.text.len() < 2000),
    }
    // Neither stray bytes nor the properties that are the broker's to set may change what is stored.
    let ours = [properties::CLUSTER, properties::REGION, properties::TRACE_ON, properties::POP_HANDLE];
    let tidy = properties::without(text, |name| ours.contains(&name));
    assert_eq!(format!("{made:?}"), format!("{:?}", draft(&tidy)));
}

fn draft(properties: &str) -> Result<Draft<'static>, apogee_broker::Refusal> {
    let (now, host) = (Millis(1_700_000_000_000), SocketAddrV4::new(Ipv4Addr::LOCALHOST, 1));
    let submission = Submission {
        body: b"m",
        properties,
        flag: 0,
        sys_flag: 0,
        born_at: now,
        born_host: host,
        store_host: host,
        reconsume_times: 0,
    };
    Draft::new(submission, &SETTINGS, now)
}

pub fn samples() -> Vec<Vec<u8>> {
    [
        "UNIQ_KEY=7F00;TAGS=a;empty=;stray;中=文;TAGS=b",
        "DELAY=3;CLUSTER=other;POP_CK=0 1;_SYS_MSG_PRIORITY_=-1;",
        "TIMER_DELAY_SEC=9223372036854775807;TRAN_MSG=true;PGROUP=p;",
        "TIMER_DELAY_MS=34560000000;TIMER_DELIVER_MS=1700000000001;REPLY_TO_CLIENT=c;",
    ]
    .map(|text| text.replace('=', "\u{1}").replace(';', "\u{2}").into())
    .into()
}
