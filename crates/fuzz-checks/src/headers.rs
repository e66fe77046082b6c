//! Headers: the JSON scanner against serde_json, and the binary form against a plain reading of it.

use std::fmt;

use apogee_wire::{Encoding, Frame, Header, Language};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

const MAX_FIELDS: usize = 128;

#[derive(Debug, Default)]
struct Expected {
    code: i32,
    is_go: bool,
    version: i32,
    opaque: i32,
    flag: i32,
    remark: String,
    fields: Vec<(String, String)>,
}

pub fn check(input: &[u8]) {
    let parse = |encoding| Header::parse(&Frame { encoding, header: input, body: &[] }).ok();
    agree(parse(Encoding::Binary), read_binary(input));
    match str::from_utf8(input).ok().and_then(members) {
        Some(members) => agree(parse(Encoding::Json), read_json(members)),
        None => assert!(parse(Encoding::Json).is_none() || may_be_loose_json(input)),
    }
}

/// The scanner spends no time on refusing a control character in a string, or a leading zero.
fn may_be_loose_json(input: &[u8]) -> bool {
    input.iter().any(|&byte| byte < b' ')
        || input.windows(3).any(|bytes| matches!(bytes, [b':' | b' ' | b'-', b'0', b'0'..=b'9']))
}

fn agree(header: Option<Header>, expected: Option<Expected>) {
    assert_eq!(header.is_some(), expected.is_some(), "{header:?}, {expected:?}");
    let Some((header, Expected { code, is_go, version, opaque, flag, remark, fields })) =
        header.zip(expected)
    else {
        return;
    };
    assert_eq!((header.code, header.version, header.opaque), (code, version, opaque));
    assert_eq!((header.language == Language::Go, header.remark()), (is_go, &*remark));
    assert_eq!((header.is_response(), header.is_one_way()), (flag & 1 != 0, flag & 2 != 0));
    for name in fields.iter().map(|(name, _)| &**name).chain(["topic"]) {
        let first = fields.iter().find(|(other, value)| other == name && !value.is_empty());
        assert_eq!(header.fields.get(name), first.map(|(_, value)| &**value));
    }
}

fn read_binary(mut bytes: &[u8]) -> Option<Expected> {
    fn number(bytes: &mut &[u8], width: usize) -> Option<i32> {
        let (&sign, rest) = bytes.split_off(..width)?.split_first()?;
        Some(rest.iter().fold((sign as i8).into(), |number, &byte| number << 8 | i32::from(byte)))
    }
    fn sized<'a>(bytes: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
        let length = number(bytes, width)?.try_into().ok()?;
        bytes.split_off(..length)
    }
    let text = |bytes: &mut &[u8], width| String::from_utf8(sized(bytes, width)?.into()).ok();

    let bytes = &mut bytes;
    let mut expected = Expected {
        code: number(bytes, 2)?,
        is_go: number(bytes, 1)? == 9,
        version: number(bytes, 2)?,
        opaque: number(bytes, 4)?,
        flag: number(bytes, 4)?,
        remark: text(bytes, 4)?,
        fields: Vec::new(),
    };
    let entries = &mut sized(bytes, 4)?;
    while !entries.is_empty() {
        expected.fields.push((text(entries, 2)?, text(entries, 4)?));
    }
    (expected.fields.len() <= MAX_FIELDS).then_some(expected)
}

fn read_json(header: Members) -> Option<Expected> {
    let (mut expected, mut code) = (Expected::default(), None);
    for (key, value) in header {
        match &*key {
            "code" => code = Some(scalar(value)?.parse().ok()?),
            "version" => expected.version = scalar(value)?.parse().ok()?,
            "opaque" => expected.opaque = scalar(value)?.parse().ok()?,
            "flag" => expected.flag = scalar(value)?.parse().ok()?,
            "language" => expected.is_go = scalar(value)? == "GO",
            "remark" => expected.remark = scalar(value)?,
            "extFields" if value.starts_with('{') => {
                let fields = members(value).filter(|fields| fields.len() <= MAX_FIELDS)?.into_iter();
                expected.fields =
                    fields.map(|(name, value)| Some((name, scalar(value)?))).collect::<Option<_>>()?;
            }
            _ if value.starts_with('"') => drop(scalar(value)?),
            _ => {}
        }
    }
    Some(Expected { code: code?, ..expected })
}

fn scalar(json: &str) -> Option<String> {
    match json.as_bytes()[0] {
        b'"' => serde_json::from_str(json).ok(),
        b'n' => Some(String::new()),
        b't' | b'f' => Some(json.into()),
        _ => json.bytes().all(|byte| byte == b'-' || byte.is_ascii_digit()).then(|| json.into()),
    }
}

/// An object's keys, each with the JSON of its value. A map would hide a repeated key, and round a
/// long number.
type Members<'a> = Vec<(String, &'a str)>;

fn members(json: &str) -> Option<Members<'_>> {
    struct InOrder;

    impl<'a> Visitor<'a> for InOrder {
        type Value = Members<'a>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut members = Vec::new();
            while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
                members.push((key, value.get()));
            }
            Ok(members)
        }
    }

    let mut reader = serde_json::Deserializer::from_str(json);
    reader.deserialize_map(InOrder).ok().filter(|_| reader.end().is_ok())
}

pub fn samples() -> Vec<Vec<u8>> {
    let java = r#"{"code":310,"extFields":{"b":"t","i":"TAGS\u0001a\u0002é\u00011"},"flag":0,"language":"JAVA","opaque":-7,"version":479}"#;
    let loose = "{ \"code\": \"11\",\n\t\"language\": \"GO\", \"remark\": null, \"other\": [{\"a\": \"}\"}, 1.5],\r\n \
        \"extFields\": {\"q\": 3, \"m\": true, \"n\": null, \"s\": \"\\\"\\\\\\/\\n\\ud83d\\ude00中\"} }";
    let binary = b"\0\x69\x09\x01\x3d\0\0\0\x07\0\0\0\x02\0\0\0\x02hi\0\0\0\x0c\0\x05topic\0\0\0\x01t";
    vec![java.into(), loose.into(), binary.into()]
}
