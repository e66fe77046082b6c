//! Frames: `i32 length of the rest | u8 encoding | u24 header length | header | body`.

use crate::header::{ONE_WAY_FLAG, PROTOCOL_VERSION, RESPONSE_FLAG};

/// The largest frame that RocketMQ's clients send or accept.
pub const MAX_FRAME_BYTES: usize = 16 << 20;

const PREFIX_BYTES: usize = 8;
const TLS_HANDSHAKE: u8 = 0x16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Json,
    Binary,
}

/// After any of these the stream has no known frame boundary, so it must be closed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("the peer began a TLS handshake, but this port speaks plain TCP; turn TLS off in the client")]
    Tls,
    #[error(
        "a frame claims {0} bytes, outside 4 to {MAX_FRAME_BYTES}; send smaller messages, \
         and check that the peer speaks RocketMQ's remoting protocol"
    )]
    Length(u32),
    #[error("a frame of {frame} bytes claims a header of {header}; the peer does not speak remoting")]
    HeaderLength { frame: usize, header: usize },
    #[error("header encoding {0} is unknown; use 0 (JSON) or 1 (binary)")]
    Encoding(u8),
}

/// One whole frame, borrowed from the bytes that were read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Frame<'a> {
    pub encoding: Encoding,
    pub header: &'a [u8],
    pub body: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The bytes that the first frame claims in all, once enough of it has come to tell.
    pub fn claimed_bytes(bytes: &[u8]) -> Option<usize> {
        bytes.first_chunk().map(|&length| 4 + u32::from_be_bytes(length) as usize)
    }

    /// Takes the first frame off `bytes`, or gives `None` while it is incomplete.
    pub fn split(bytes: &mut &'a [u8]) -> Result<Option<Self>, FrameError> {
        let Some(&[a, b, c, d]) = bytes.first_chunk() else { return Ok(None) };
        let length = u32::from_be_bytes([a, b, c, d]);
        if !(4..=MAX_FRAME_BYTES).contains(&(length as usize)) {
            return Err(if a == TLS_HANDSHAKE { FrameError::Tls } else { FrameError::Length(length) });
        }
        let Some(&[.., encoding, a, b, c]) = bytes.first_chunk::<PREFIX_BYTES>() else { return Ok(None) };
        let encoding = match encoding {
            0 => Encoding::Json,
            1 => Encoding::Binary,
            other => return Err(FrameError::Encoding(other)),
        };
        let (length, header_length) = (length as usize, u32::from_be_bytes([0, a, b, c]) as usize);
        if header_length > length - 4 {
            return Err(FrameError::HeaderLength { frame: length, header: header_length });
        }
        Ok(bytes.split_off(..4 + length).map(|frame| {
            let (header, body) = frame[PREFIX_BYTES..].split_at(header_length);
            Self { encoding, header, body }
        }))
    }
}

/// Appends one frame to a buffer.
///
/// The header is always compact JSON whose fields are all strings, and it always claims to come
/// from Java: that is the only form that every client reads.
#[must_use = "the frame is incomplete until `finish` or `body` is called"]
pub struct FrameWriter<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
    has_fields: bool,
}

impl<'a> FrameWriter<'a> {
    pub fn request(out: &'a mut Vec<u8>, code: i32, opaque: i32) -> Self {
        Self::begin(out, code, opaque, 0, None)
    }

    pub fn one_way(out: &'a mut Vec<u8>, code: i32) -> Self {
        Self::begin(out, code, 0, ONE_WAY_FLAG, None)
    }

    pub fn response(out: &'a mut Vec<u8>, code: i32, opaque: i32, remark: Option<&str>) -> Self {
        Self::begin(out, code, opaque, RESPONSE_FLAG, remark)
    }

    #[inline]
    fn begin(out: &'a mut Vec<u8>, code: i32, opaque: i32, flag: i32, remark: Option<&str>) -> Self {
        let start = out.len();
        out.extend_from_slice(&[0; PREFIX_BYTES]);
        let mut digits = itoa::Buffer::new();
        for (key, value) in [
            (r#"{"code":"#, code),
            (r#","flag":"#, flag),
            (r#","language":"JAVA","opaque":"#, opaque),
            (r#","serializeTypeCurrentRPC":"JSON","version":"#, PROTOCOL_VERSION),
        ] {
            out.extend_from_slice(key.as_bytes());
            out.extend_from_slice(digits.format(value).as_bytes());
        }
        if let Some(remark) = remark {
            out.extend_from_slice(br#","remark":"#);
            push_json_string(out, remark);
        }
        out.extend_from_slice(br#","extFields":{"#);
        Self { out, start, has_fields: false }
    }

    /// `name` is written as it is, so it must need no escaping.
    #[inline]
    fn key(&mut self, name: &'static str) {
        if std::mem::replace(&mut self.has_fields, true) {
            self.out.push(b',');
        }
        self.out.push(b'"');
        self.out.extend_from_slice(name.as_bytes());
        self.out.extend_from_slice(b"\":");
    }

    #[inline]
    pub fn text(mut self, name: &'static str, value: &str) -> Self {
        self.key(name);
        push_json_string(self.out, value);
        self
    }

    #[inline]
    pub fn number(mut self, name: &'static str, value: impl itoa::Integer) -> Self {
        self.key(name);
        self.out.push(b'"');
        self.out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
        self.out.push(b'"');
        self
    }

    /// Ends the frame with no body.
    pub fn finish(self) {
        self.body(|_| ());
    }

    /// Ends the frame with whatever `write` appends to the buffer.
    pub fn body<T>(self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let Self { out, start, .. } = self;
        out.extend_from_slice(b"}}");
        let header_length = (out.len() - start - PREFIX_BYTES) as u32;
        let result = write(out);
        let length = (out.len() - start - 4) as u32;
        out[start..start + 4].copy_from_slice(&length.to_be_bytes());
        out[start + 4..start + PREFIX_BYTES].copy_from_slice(&header_length.to_be_bytes());
        result
    }
}

#[inline]
fn push_json_string(out: &mut Vec<u8>, text: &str) {
    // Without an early exit, this checks many bytes at once.
    if text.bytes().fold(true, |plain, byte| plain & (byte >= b' ') & (byte != b'"') & (byte != b'\\')) {
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
    } else {
        serde_json::to_writer(out, text).expect("a string always serialises into memory");
    }
}
