//! A frame's header, in either encoding, borrowed from the frame wherever possible.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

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
    #[error("the JSON header is malformed: {0}")]
    Json(#[from] serde_json::Error),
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

impl<'de> Deserialize<'de> for Language {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(if Scalar::deserialize(deserializer)?.0 == "GO" { Self::Go } else { Self::Other })
    }
}

#[derive(Debug, Deserialize)]
pub struct Header<'a> {
    pub code: i32,
    #[serde(default)]
    pub language: Language,
    /// The sender's release, as an ordinal like [`PROTOCOL_VERSION`].
    #[serde(default)]
    pub version: i32,
    /// Pairs a response with its request.
    #[serde(default)]
    pub opaque: i32,
    #[serde(default)]
    flag: i32,
    #[serde(default, borrow)]
    remark: Scalar<'a>,
    #[serde(default, borrow, rename = "extFields")]
    pub fields: Fields<'a>,
}

impl<'a> Header<'a> {
    pub fn parse(frame: &Frame<'a>) -> Result<Self, HeaderError> {
        match frame.encoding {
            // Validating once is much quicker than the parser validating each short string.
            Encoding::Json => Ok(serde_json::from_str(str::from_utf8(frame.header)?)?),
            Encoding::Binary => Self::parse_binary(Cursor(frame.header)).ok_or(HeaderError::Binary),
        }
    }

    fn parse_binary(mut bytes: Cursor<'a>) -> Option<Self> {
        let code = bytes.i16()?.into();
        let language = if bytes.u8()? == Language::GO_ORDINAL { Language::Go } else { Language::Other };
        let (version, opaque, flag) = (bytes.i16()?.into(), bytes.i32()?, bytes.i32()?);
        let remark = Scalar(bytes.text(Cursor::i32)?.into());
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
        &self.remark.0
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
        self.0.iter().find(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value)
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

impl<'de: 'a, 'a> Deserialize<'de> for Fields<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct FieldsVisitor;

        impl<'de> Visitor<'de> for FieldsVisitor {
            type Value = Fields<'de>;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("an object of fields")
            }

            fn visit_unit<E>(self) -> Result<Self::Value, E> {
                Ok(Fields::default())
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut fields = Fields::with_room();
                while let Some((Scalar(name), Scalar(value))) = map.next_entry()? {
                    let too_many = || de::Error::custom(format_args!("over {MAX_FIELDS} fields"));
                    fields.push(name, value).ok_or_else(too_many)?;
                }
                Ok(fields)
            }
        }

        deserializer.deserialize_any(FieldsVisitor)
    }
}

/// Any JSON scalar as text, since clients disagree on which values to quote. Null is empty.
#[derive(Debug, Default)]
pub(crate) struct Scalar<'a>(pub Cow<'a, str>);

impl<'de: 'a, 'a> Deserialize<'de> for Scalar<'a> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct ScalarVisitor;

        impl<'de> Visitor<'de> for ScalarVisitor {
            type Value = Cow<'de, str>;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a string, integer or boolean")
            }

            fn visit_borrowed_str<E>(self, value: &'de str) -> Result<Self::Value, E> {
                Ok(value.into())
            }

            fn visit_str<E>(self, value: &str) -> Result<Self::Value, E> {
                Ok(value.to_owned().into())
            }

            fn visit_i64<E>(self, value: i64) -> Result<Self::Value, E> {
                Ok(value.to_string().into())
            }

            fn visit_u64<E>(self, value: u64) -> Result<Self::Value, E> {
                Ok(value.to_string().into())
            }

            fn visit_bool<E>(self, value: bool) -> Result<Self::Value, E> {
                Ok(value.to_string().into())
            }

            fn visit_unit<E>(self) -> Result<Self::Value, E> {
                Ok(Cow::default())
            }
        }

        deserializer.deserialize_any(ScalarVisitor).map(Scalar)
    }
}
