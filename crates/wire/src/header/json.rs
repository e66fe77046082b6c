//! The JSON form of a header.
//!
//! Reading it is the largest cost of a small message. This scanner takes only what makes up nearly
//! all of one: short plain strings, integers, and the escaped separators of properties. Any other
//! value goes to serde_json.

use std::borrow::Cow;

use serde::de::{DeserializeOwned, IgnoredAny};

use super::{Fields, Header, HeaderError, Language};

pub(super) fn parse(text: &str) -> Result<Header<'_>, HeaderError> {
    let mut scanner = Scanner { text, at: 0 };
    scanner.header().ok_or(HeaderError::Json { at: scanner.at })
}

/// Every method gives `None` at the first byte that does not fit.
struct Scanner<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Scanner<'a> {
    fn header(&mut self) -> Option<Header<'a>> {
        let (mut header, mut code) = (Header::default(), None);
        self.object(|scanner, key| {
            match &*key {
                "code" => code = Some(scanner.scalar()?.parse().ok()?),
                "version" => header.version = scanner.scalar()?.parse().ok()?,
                "opaque" => header.opaque = scanner.scalar()?.parse().ok()?,
                "flag" => header.flag = scanner.scalar()?.parse().ok()?,
                "language" => {
                    header.language = if scanner.scalar()? == "GO" { Language::Go } else { Language::Other }
                }
                "remark" => header.remark = scanner.scalar()?,
                "extFields" if scanner.peek()? == b'{' => {
                    header.fields = Fields::with_room();
                    scanner.object(|scanner, name| header.fields.push(name, scanner.scalar()?))?;
                }
                _ if scanner.peek()? == b'"' => drop(scanner.string()?),
                _ => drop(scanner.delegate::<IgnoredAny>()?),
            }
            Some(())
        })?;
        header.code = code?;
        self.peek().is_none().then_some(header)
    }

    /// The next byte that is not white space.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                b' ' | b'\t' | b'\r' | b'\n' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    fn take(&mut self, byte: u8) -> Option<()> {
        (self.peek()? == byte).then(|| self.at += 1)
    }

    /// Calls `member` with each key, to read its value.
    #[inline(always)]
    fn object(&mut self, mut member: impl FnMut(&mut Self, Cow<'a, str>) -> Option<()>) -> Option<()> {
        self.take(b'{')?;
        if self.peek()? != b'}' {
            loop {
                let key = self.string()?;
                self.take(b':')?;
                member(self, key)?;
                if self.take(b',').is_none() {
                    break;
                }
            }
        }
        self.take(b'}')
    }

    /// A string, integer or boolean as text, since clients disagree on which to quote. Null is empty.
    #[inline(always)]
    fn scalar(&mut self) -> Option<Cow<'a, str>> {
        if self.peek()? == b'"' {
            return self.string();
        }
        let rest = &self.text[self.at..];
        let word = &rest[..rest.bytes().position(|byte| !byte.is_ascii_alphanumeric() && byte != b'-')?];
        let digits = word.strip_prefix('-').unwrap_or(word);
        let is_integer = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        (is_integer || matches!(word, "true" | "false" | "null")).then(|| {
            self.at += word.len();
            if word == "null" { "" } else { word }.into()
        })
    }

    #[inline(always)]
    fn string(&mut self) -> Option<Cow<'a, str>> {
        self.take(b'"')?;
        let start = self.at;
        let plain = self.plain_run()?;
        if self.text.as_bytes()[self.at] == b'\\' {
            return self.escaped_string(start).map(Cow::Owned);
        }
        self.at += 1;
        Some(plain.into())
    }

    /// The text up to the next quote or backslash.
    #[inline(always)]
    fn plain_run(&mut self) -> Option<&'a str> {
        let rest = &self.text[self.at..];
        let length = rest.bytes().position(|byte| byte == b'"' || byte == b'\\')?;
        self.at += length;
        Some(&rest[..length])
    }

    /// Goes on with the string whose text began at `start`, from its first backslash.
    fn escaped_string(&mut self, start: usize) -> Option<String> {
        let mut text = String::with_capacity((self.text.len() - start).min(512));
        text.push_str(&self.text[start..self.at]);
        loop {
            match self.text.as_bytes()[self.at..] {
                [b'"', ..] => {
                    self.at += 1;
                    return Some(text);
                }
                [b'\\', b'u', b'0', b'0', b'0', digit @ b'0'..=b'9', ..] => {
                    text.push((digit - b'0').into());
                    self.at += 6;
                    text.push_str(self.plain_run()?);
                }
                _ => {
                    self.at = start - 1;
                    return self.delegate();
                }
            }
        }
    }

    #[cold]
    fn delegate<T: DeserializeOwned>(&mut self) -> Option<T> {
        let mut values = serde_json::Deserializer::from_str(&self.text[self.at..]).into_iter();
        let value = values.next()?.ok()?;
        self.at += values.byte_offset();
        Some(value)
    }
}
