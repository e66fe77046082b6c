//! A frame's header, in either encoding, borrowed from the frame wherever possible.

mod json;

use std::borrow::Cow;
use std::str::FromStr;

use crate::cursor::Cursor;
use crate::frame::{Encoding, Frame};

/// The RocketMQ release that we present ourselves as, by its ordinal: 5.3.3.
pub const PROTOCOL_VERSION: i32 = 479;

pub(crate) const RESPONSE_FLAG: i32 = 1;
pub(crate) const ONE_WAY_FLAG: i32 = 2;

/// The widest request has about twenty fields.
const MAX_FIELDS: usize = 128;

#[derive(Debug, thiserror::Error)]
pub enum HeaderError {
    #[error(
        "the JSON header is malformed at byte {at}; it needs a `code`, and at most {MAX_FIELDS} scalar `extFields`"
    )]
    Json { at: usize },
    #[error("the JSON header is not UTF-8: {0}")]
    Utf8(#[from] std::str::Utf8Error),
    #[error("the binary header is cut short, is not UTF-8, or has over {MAX_FIELDS} fields")]
    Binary,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FieldError {
    #[error("the header lacks the field `{0}`")]
    Missing(&'static str),
    #[error("the header field `{name}` is {value:?}, which is not a valid {expected}")]
    Malformed { name: &'static str, value: String, expected: &'static str },
}

/// The client's language, as far as it changes what the client must be told.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Language {
    Go,
    #[default]
    Other,
}

impl Language {
    const GO_ORDINAL: u8 = 9;
}

#[derive(Debug, Default)]
pub struct Header<'a> {
    pub code: i32,
    pub language: Language,
    /// The sender's release, as an ordinal like [`PROTOCOL_VERSION`].
    pub version: i32,
    /// Pairs a response with its request.
    pub opaque: i32,
    flag: i32,
    remark: Cow<'a, str>,
    pub fields: Fields<'a>,
}

impl<'a> Header<'a> {
    pub fn parse(frame: &Frame<'a>) -> Result<Self, HeaderError> {
        match frame.encoding {
            Encoding::Json => json::parse(str::from_utf8(frame.header)?),
            Encoding::Binary => Self::parse_binary(Cursor(frame.header)).ok_or(HeaderError::Binary),
        }
    }

    fn parse_binary(mut bytes: Cursor<'a>) -> Option<Self> {
        let code = bytes.i16()?.into();
        let language = if bytes.u8()? == Language::GO_ORDINAL { Language::Go } else { Language::Other };
        let (version, opaque, flag) = (bytes.i16()?.into(), bytes.i32()?, bytes.i32()?);
        let remark = bytes.text(Cursor::i32)?.into();
        let mut entries = Cursor(bytes.sized(Cursor::i32)?);
        let mut fields = Fields::with_room();
        while !entries.0.is_empty() {
            fields.push(entries.text(Cursor::i16)?.into(), entries.text(Cursor::i32)?.into())?;
        }
        Some(Self { code, language, version, opaque, flag, remark, fields })
    }

    pub fn is_response(&self) -> bool {
        self.flag & RESPONSE_FLAG != 0
    }

    pub fn is_one_way(&self) -> bool {
        self.flag & ONE_WAY_FLAG != 0
    }

    pub fn remark(&self) -> &str {
        &self.remark
    }
}

/// The named arguments of a request or response. An empty value counts as absent, as in Java.
#[derive(Debug, Default)]
pub struct Fields<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl<'a> Fields<'a> {
    /// Enough for a send or a pull without growing.
    fn with_room() -> Self {
        Self(Vec::with_capacity(16))
    }

    fn push(&mut self, name: Cow<'a, str>, value: Cow<'a, str>) -> Option<()> {
        (self.0.len() < MAX_FIELDS).then(|| self.0.push((name, value)))
    }

    #[inline]
    fn find(&self, name: &str) -> Option<&Cow<'a, str>> {
        // A send's names are all one letter long, so their lengths tell none apart.
        let same = |key: &str| key.as_bytes().first() == name.as_bytes().first() && key == name;
        self.0.iter().find(|(key, value)| same(key) && !value.is_empty()).map(|(_, value)| value)
    }

    #[inline]
    pub fn get(&self, name: &str) -> Option<&str> {
        self.find(name).map(|value| &**value)
    }

    #[inline]
    pub fn text(&self, name: &'static str) -> Result<&str, FieldError> {
        self.get(name).ok_or(FieldError::Missing(name))
    }

    /// As [`Self::text`], but free to outlive the header.
    #[inline]
    pub fn shared(&self, name: &'static str) -> Result<Cow<'a, str>, FieldError> {
        self.find(name).cloned().ok_or(FieldError::Missing(name))
    }

    #[inline]
    pub fn optional<T: FromStr>(&self, name: &'static str) -> Result<Option<T>, FieldError> {
        let malformed = |value: &str| FieldError::Malformed {
            name,
            value: value.chars().take(40).collect(),
            expected: std::any::type_name::<T>(),
        };
        self.get(name).map(|value| value.parse().map_err(|_| malformed(value))).transpose()
    }

    #[inline]
    pub fn required<T: FromStr>(&self, name: &'static str) -> Result<T, FieldError> {
        self.optional(name)?.ok_or(FieldError::Missing(name))
    }

    /// A boolean, which C++ spells as a digit.
    #[inline]
    pub fn flag(&self, name: &str) -> Option<bool> {
        self.get(name).map(|value| value == "1" || value.eq_ignore_ascii_case("true"))
    }
}
