//! The codecs against bytes as clients write them. Arbitrary bytes are for `apogee-fuzz-checks`.

use std::collections::BTreeMap;

use apogee_wire::body::{BrokerData, Heartbeat, IntegerKeys, StartFrom, write_json};
use apogee_wire::message::{MalformedRecord, Message, OffsetId, Payload, properties};
use apogee_wire::{Encoding, FieldError, Frame, FrameError, Header, Language};

fn json_header(text: &str) -> Result<Header<'_>, apogee_wire::HeaderError> {
    Header::parse(&Frame { encoding: Encoding::Json, header: text.as_bytes(), body: &[] })
}

fn message<'a>(body: &'a [u8], properties: &'a str) -> Message<'a> {
    Message {
        topic: "orders",
        queue: 3,
        queue_offset: 7,
        position: 0,
        flag: -1,
        sys_flag: 1,
        born_at_ms: 10,
        born_host: "127.0.0.9:50000".parse().unwrap(),
        stored_at_ms: 11,
        store_host: "127.0.0.1:10911".parse().unwrap(),
        reconsume_times: 2,
        body: Payload::new(body),
        properties,
    }
}

#[test]
fn fields_are_read_whether_quoted_or_not() {
    let header = json_header(
        "{\"code\":11,\"language\":\"CPP\",\"remark\":null,\"other\":[1],\
         \"extFields\":{\"queueId\":3,\"batch\":true,\"unit\":\"0\",\"gone\":null,\"i\":\"a\\u0001b\"}}\n",
    )
    .unwrap();
    assert_eq!(header.fields.required("queueId"), Ok(3));
    assert_eq!((header.fields.flag("batch"), header.fields.flag("unit")), (Some(true), Some(false)));
    assert_eq!(header.fields.text("gone"), Err(FieldError::Missing("gone")));
    assert_eq!(header.fields.get("i"), Some("a\u{1}b"));
    assert!(matches!(header.fields.required::<u32>("i"), Err(FieldError::Malformed { name: "i", .. })));
}

#[test]
fn a_binary_header_is_read() {
    let bytes = b"\0\x69\x09\x01\x3d\0\0\0\x07\0\0\0\x02\0\0\0\x02hi\0\0\0\x0c\0\x05topic\0\0\0\x01t";
    let header = Header::parse(&Frame { encoding: Encoding::Binary, header: bytes, body: &[] }).unwrap();
    assert_eq!((header.code, header.language, header.version, header.opaque), (105, Language::Go, 317, 7));
    assert!(header.is_one_way() && !header.is_response());
    assert_eq!((header.remark(), header.fields.get("topic")), ("hi", Some("t")));
}

#[test]
fn a_header_with_too_many_fields_is_refused() {
    let fields: Vec<_> = (0..129).map(|n| format!("\"f{n}\":\"v\"")).collect();
    let text = format!("{{\"code\":1,\"extFields\":{{{}}}}}", fields.join(","));
    assert!(json_header(&text).unwrap_err().to_string().contains("at most 128"));
}

#[test]
fn a_bad_prefix_is_refused_before_the_frame_arrives() {
    let split = |mut bytes: &[u8]| Frame::split(&mut bytes).map(|frame| frame.is_some());
    assert_eq!(split(b"\x16\x03\x01\x02"), Err(FrameError::Tls));
    assert_eq!(split(b"\x01\0\0\x01"), Err(FrameError::Length((16 << 20) + 1)));
    assert_eq!(split(b"\0\0\0\x03"), Err(FrameError::Length(3)));
    assert_eq!(split(b"\0\0\0\x08\x02\0\0\0"), Err(FrameError::Encoding(2)));
    assert_eq!(split(b"\0\0\0\x08\0\0\0\x05"), Err(FrameError::HeaderLength { frame: 8, header: 5 }));
    assert_eq!(split(b"\x01\0\0\0\0\0\0\x05"), Ok(false));
}

#[test]
fn only_integer_keys_lose_their_quotes() {
    let broker = BrokerData {
        cluster: String::new(),
        broker_name: "\"7".into(),
        broker_addrs: BTreeMap::from([(0, "h:1".into())]),
    };
    let json = |keys| {
        let mut out = Vec::new();
        write_json(&mut out, &broker, keys);
        String::from_utf8(out).unwrap()
    };
    assert_eq!(json(IntegerKeys::Bare), r#"{"cluster":"","brokerName":"\"7","brokerAddrs":{0:"h:1"}}"#);
    assert_eq!(json(IntegerKeys::Quoted), r#"{"cluster":"","brokerName":"\"7","brokerAddrs":{"0":"h:1"}}"#);
}

#[test]
fn heartbeats_are_read_with_ordinals_and_nulls() {
    let heartbeat: Heartbeat = serde_json::from_str(
        r#"{"clientID":"c","consumerDataSet":[
            {"groupName":"cpp","consumeType":1,"messageModel":0,"consumeFromWhere":4},
            {"groupName":"go","consumeType":"CONSUME_ACTIVELY","messageModel":"CLUSTERING",
             "consumeFromWhere":"UNKNOWN","subscriptionDataSet":[{"topic":"t","subString":null}]}]}"#,
    )
    .unwrap();
    let read: Vec<_> = heartbeat
        .consumers
        .iter()
        .map(|c| (c.push, c.broadcast, c.start_from, c.subscriptions.len()))
        .collect();
    assert_eq!(read, [(true, true, StartFrom::First, 0), (false, false, StartFrom::Last, 1)]);
}

#[test]
fn a_heartbeats_limits_count_all_its_consumers_together() {
    let read = |consumers: usize, subscriptions: usize, kind: &str, bytes: usize| {
        let subscription =
            format!(r#"{{"topic":"t","expressionType":"{kind}","subString":"{}"}}"#, "a".repeat(bytes));
        let subscriptions = vec![subscription; subscriptions].join(",");
        let consumers =
            vec![format!(r#"{{"groupName":"g","subscriptionDataSet":[{subscriptions}]}}"#); consumers]
                .join(",");
        let heartbeat = format!(r#"{{"clientID":"c","consumerDataSet":[{consumers}]}}"#);
        serde_json::from_str::<Heartbeat>(&heartbeat).map(drop).map_err(|error| error.to_string())
    };
    assert_eq!(read(10_000, 10, "TAG", 11), Ok(()));
    assert_eq!(read(32, 1, "SQL92", 32 << 10), Ok(()));
    assert!(read(10_001, 0, "TAG", 0).unwrap_err().contains("over 10000 consumers"));
    assert!(read(11, 9091, "TAG", 0).unwrap_err().contains("over 100000 subscriptions"));
    assert!(read(33, 1, "SQL92", 32 << 10).unwrap_err().contains("over 1048576 bytes"));
}

#[test]
fn a_record_has_its_fields_where_clients_look() {
    let mut record = Vec::new();
    message(b"123456789", "k\u{1}v").encode(&mut record);
    Message::stamp_position(&mut record, 0x0102);
    assert_eq!(record[..12], *b"\0\0\0\x6d\xda\xa3\x20\xa7\x4b\xf4\x39\x26");
    assert_eq!(record[28..36], 0x0102_u64.to_be_bytes());
    assert_eq!(record[64..72], *b"\x7f\0\0\x01\0\0\x2a\x9f");
    assert_eq!(record[84..], *b"\0\0\0\x09123456789\x06orders\0\x03k\x01v");
}

#[test]
fn a_record_whose_topic_could_not_be_written_is_malformed() {
    let mut record = Vec::new();
    Message { topic: &"t".repeat(127), ..message(b"", "") }.encode(&mut record);
    record.insert(89, b't');
    record[3] += 1;
    record[88] += 1;
    assert_eq!(Message::split(&mut &record[..]), Err(MalformedRecord));
}

#[test]
fn an_offset_id_is_host_port_and_position() {
    let id = OffsetId::new("127.0.0.1:10911".parse().unwrap(), 0xAB);
    assert_eq!(id.as_str(), "7F00000100002A9F00000000000000AB");
}

#[test]
fn properties_are_read_as_java_reads_them() {
    let text = "a\u{1}1\u{2}empty\u{1}\u{2}stray\u{2}中\u{1}文\u{2}a\u{1}2";
    assert_eq!(properties::iter(text).collect::<Vec<_>>(), [("a", "1"), ("中", "文"), ("a", "2")]);
    let found = ["a", "中", "empty", "stray", "mpty"].map(|name| properties::get(text, name));
    assert_eq!(found, [Some("2"), Some("文"), None, None, None]);
}

#[test]
fn bare_integer_keys_are_quoted_and_strings_left_alone() {
    let quoted = apogee_wire::body::quote_integer_keys(br#"{0:"h1:2",-12:{"a\"1:\\":3},"k":[4]}"#);
    assert_eq!(str::from_utf8(&quoted).unwrap(), r#"{"0":"h1:2","-12":{"a\"1:\\":3},"k":[4]}"#);
}
