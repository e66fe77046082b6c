//! JSON as fastjson writes it, which leaves integer keys unquoted: `{0:"ip:port"}`.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{CharEscape, CompactFormatter, Formatter};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IntegerKeys {
    /// Standard JSON.
    Quoted,
    /// What RocketMQ gives to clients that did not say that they read the standard form.
    Bare,
}

/// Appends `value` with no white space, on which the Go client's hand-written parser trips.
pub fn write_json(out: &mut Vec<u8>, value: &impl Serialize, keys: IntegerKeys) {
    match keys {
        IntegerKeys::Quoted => serde_json::to_writer(out, value),
        IntegerKeys::Bare => {
            value.serialize(&mut serde_json::Serializer::with_formatter(out, LateQuote::default()))
        }
    }
    .expect("our bodies always serialise into memory");
}

/// Makes standard JSON of it.
pub fn quote_integer_keys(json: &[u8]) -> Vec<u8> {
    let (mut out, mut in_string, mut is_escaped) = (Vec::with_capacity(json.len()), false, false);
    for &byte in json {
        if !in_string && byte == b':' && out.last().is_some_and(u8::is_ascii_digit) {
            let start =
                out.iter().rposition(|byte| !matches!(byte, b'0'..=b'9' | b'-')).map_or(0, |at| at + 1);
            out.insert(start, b'"');
            out.push(b'"');
        }
        in_string ^= byte == b'"' && !is_escaped;
        is_escaped = in_string && byte == b'\\' && !is_escaped;
        out.push(byte);
    }
    out
}

/// Holds back each opening quote until it is known that text follows. serde_json writes an
/// integer between quotes only when it is a key.
#[derive(Default, PartialEq)]
enum LateQuote {
    #[default]
    Unquoted,
    Owed,
    Open,
}

impl LateQuote {
    fn open<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        if *self == Self::Owed {
            *self = Self::Open;
            out.write_all(b"\"")?;
        }
        Ok(())
    }
}

impl Formatter for LateQuote {
    fn begin_string<W: ?Sized + Write>(&mut self, _: &mut W) -> io::Result<()> {
        *self = Self::Owed;
        Ok(())
    }

    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, text: &str) -> io::Result<()> {
        self.open(out)?;
        CompactFormatter.write_string_fragment(out, text)
    }

    fn write_char_escape<W: ?Sized + Write>(&mut self, out: &mut W, escape: CharEscape) -> io::Result<()> {
        self.open(out)?;
        CompactFormatter.write_char_escape(out, escape)
    }

    fn write_u64<W: ?Sized + Write>(&mut self, out: &mut W, value: u64) -> io::Result<()> {
        *self = Self::Unquoted;
        CompactFormatter.write_u64(out, value)
    }

    fn end_string<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out)?;
        if std::mem::take(self) == Self::Open { out.write_all(b"\"") } else { Ok(()) }
    }
}
