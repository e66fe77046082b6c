//! The body of a batch send.

use apogee_wire::message::BatchItem;

use crate::{as_text, cut};

/// The size, the magic number and the checksum, which clients fill in as they like.
const UNREAD_BYTES: usize = 12;

pub fn check(input: &[u8]) {
    let mut rest = input;
    loop {
        let before = rest;
        let Ok(item) = BatchItem::split(&mut rest) else { break };
        assert_eq!(encoded(item)[UNREAD_BYTES..], before[UNREAD_BYTES..before.len() - rest.len()]);
    }

    let item = BatchItem { flag: -5, body: input, properties: &as_text(input) };
    let bytes = encoded(item);
    assert_eq!(bytes[..4], (bytes.len() as u32).to_be_bytes());
    assert_eq!(BatchItem::split(&mut &bytes[..]), Ok(item));
    assert!(BatchItem::split(&mut &bytes[..cut(input, bytes.len())]).is_err());
}

fn encoded(item: BatchItem) -> Vec<u8> {
    let mut bytes = Vec::new();
    item.encode(&mut bytes);
    bytes
}

pub fn samples() -> Vec<Vec<u8>> {
    let items = [(&b"one"[..], "TAGS\u{1}中"), (b"", "")];
    vec![items.map(|(body, properties)| encoded(BatchItem { flag: 1, body, properties })).concat()]
}
