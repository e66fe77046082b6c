//! The stored message record.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::Range;

use apogee_wire::message::{MAX_TOPIC_BYTES, Message, OffsetId, Payload};

use crate::{as_text, cut};

/// The position of a prepared transaction, which is neither read nor written.
const UNUSED: Range<usize> = 76..84;

pub fn check(input: &[u8]) {
    records_encode_as_they_were_read(input);
    // Few changes to a record would otherwise get past its first field.
    records_encode_as_they_were_read(&[&(input.len() as u32 + 4).to_be_bytes(), input].concat());

    let text = as_text(input);
    let message = message(&text[..text.floor_char_boundary(MAX_TOPIC_BYTES)], input, &text);
    let record = encoded(message);
    assert_eq!(Message::split(&mut &record[..]), Ok(message));
    assert!(Message::split(&mut &record[..cut(input, record.len())]).is_err());
}

fn records_encode_as_they_were_read(mut rest: &[u8]) {
    loop {
        let before = rest;
        let Ok(message) = Message::split(&mut rest) else { break };
        let mut record = before[..before.len() - rest.len()].to_vec();
        record[UNUSED].fill(0);
        assert_eq!(encoded(message), record);
        changes_in_place(message, record);
    }
}

fn changes_in_place(message: Message, mut record: Vec<u8>) {
    let (position, more) = (message.born_at_ms, message.queue);
    Message::stamp_position(&mut record, position);
    Message::add_reconsume_times(&mut record, more);
    let reconsume_times = message.reconsume_times.saturating_add(more);
    assert_eq!(Message::split(&mut &record[..]), Ok(Message { position, reconsume_times, ..message }));
    assert_eq!(OffsetId::position_of(OffsetId::new(message.store_host, position).as_str()), Some(position));
}

fn encoded(message: Message) -> Vec<u8> {
    let mut record = Vec::new();
    message.encode(&mut record);
    assert_eq!(record.len(), message.encoded_len());
    record
}

pub(crate) fn message<'a>(topic: &'a str, body: &'a [u8], properties: &'a str) -> Message<'a> {
    let host = |port| SocketAddrV4::new(Ipv4Addr::LOCALHOST, port);
    Message {
        topic,
        body: Payload::new(body),
        properties,
        queue: 1,
        queue_offset: 2,
        position: 3,
        flag: -4,
        sys_flag: 5,
        born_at_ms: 6,
        born_host: host(7),
        stored_at_ms: 8,
        store_host: host(9),
        reconsume_times: 10,
    }
}

pub fn samples() -> Vec<Vec<u8>> {
    let longest = "t".repeat(MAX_TOPIC_BYTES);
    let records = [message("t", b"body", "TAGS\u{1}中"), message(&longest, b"", "")].map(encoded);
    vec![records.concat(), records[1][4..].into()]
}
