//! Splitting a stream into frames, and writing them.

use apogee_wire::{Encoding, Frame, FrameWriter, Header};

use crate::{as_text, cut};

pub fn check(input: &[u8]) {
    let mut rest = input;
    while splits_faithfully(&mut rest) {}
    a_written_frame_reads_back(input);
}

/// Says whether there was a frame.
fn splits_faithfully(rest: &mut &[u8]) -> bool {
    let before = *rest;
    let outcome = Frame::split(rest);
    let taken = &before[..before.len() - rest.len()];
    // Where a read happens to end must not change the outcome.
    for length in (0..before.len().min(10)).chain([cut(before, before.len().max(1))]) {
        let early = Frame::split(&mut &before[..length]);
        assert!(early == Ok(None) || early == outcome);
    }
    let Ok(Some(Frame { encoding, header, body })) = outcome else {
        assert!(taken.is_empty());
        return false;
    };
    let length = (4 + header.len() + body.len()) as u32;
    let header_length = u32::from(encoding == Encoding::Binary) << 24 | header.len() as u32;
    assert_eq!(taken, [&length.to_be_bytes(), &header_length.to_be_bytes(), header, body].concat());
    assert_eq!(Frame::split(&mut &taken[..taken.len() - 1]), Ok(None));
    true
}

fn a_written_frame_reads_back(input: &[u8]) {
    let (text, mut out) = (as_text(input), Vec::new());
    let number = input.last_chunk().copied().map_or(0, u64::from_be_bytes);
    let opaque = number as i32;
    let writer = FrameWriter::response(&mut out, 17, opaque, Some(&text));
    writer.text("text", &text).number("number", number).body(|out| out.extend(input));
    assert!(splits_faithfully(&mut &out[..]));

    let frame = Frame::split(&mut &out[..]).unwrap().unwrap();
    let header = Header::parse(&frame).unwrap();
    assert!(header.is_response());
    assert_eq!((header.code, header.opaque, header.remark(), frame.body), (17, opaque, &*text, input));
    assert_eq!(header.fields.get("text").unwrap_or_default(), text);
    assert_eq!(header.fields.required("number"), Ok(number));
    // Clients are stricter than our own scanner.
    assert_eq!(serde_json::from_slice::<serde_json::Value>(frame.header).unwrap()["remark"], text);
}

pub fn samples() -> Vec<Vec<u8>> {
    let mut stream = b"\0\0\0\x07\x01\0\0\x02hhb\0\0\0\x04\0\0\0\0".to_vec();
    FrameWriter::request(&mut stream, 310, 1).text("i", "中\u{1}\"\\").body(|out| out.extend(b"body"));
    vec![stream]
}
