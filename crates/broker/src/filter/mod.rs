//! Which of a topic's messages a consumer wants.

mod evaluate;
mod parse;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::{quoted, refuse};
use crate::{Refusal, limits};

const SQL: &str = "SQL92";

/// It is stored as its text.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(try_from = "(String, String)", into = "(String, String)")]
pub enum Filter {
    #[default]
    All,
    /// Tags are compared by hash, so that the index alone can answer. Every client compares the
    /// tags themselves again, which makes a collision harmless.
    Tags {
        text: Arc<str>,
        /// Sorted, with no repeats.
        hashes: Arc<[u32]>,
    },
    /// Needs the message's properties.
    Sql { text: Arc<str>, condition: Arc<evaluate::Expression> },
}

impl Filter {
    /// `language` is what RocketMQ calls the expression type; empty means tags.
    pub fn parse(language: &str, text: &str) -> Result<Self, Refusal> {
        if text.len() > limits::EXPRESSION_BYTES {
            refuse!(
                BadExpression,
                "the filter is longer than {} bytes; shorten it",
                limits::EXPRESSION_BYTES
            );
        }
        match language {
            SQL => return Ok(Self::Sql { text: text.into(), condition: Arc::new(parse::condition(text)?) }),
            "" | "TAG" => {}
            _ => refuse!(
                BadExpression,
                "filters of type {} are not supported; use TAG or SQL92",
                quoted(language)
            ),
        }
        let tags = text.split("||").map(trim).filter(|tag| !tag.is_empty());
        let mut hashes: Vec<_> = tags.map(|tag| tag_hash(Some(tag))).collect();
        if hashes.is_empty() || trim(text) == "*" {
            return Ok(Self::All);
        }
        hashes.sort_unstable();
        hashes.dedup();
        Ok(Self::Tags { text: text.into(), hashes: hashes.into() })
    }

    pub fn text(&self) -> &str {
        match self {
            Self::All => "*",
            Self::Tags { text, .. } | Self::Sql { text, .. } => text,
        }
    }

    pub(crate) fn needs_properties(&self) -> bool {
        matches!(self, Self::Sql { .. })
    }

    /// `properties` is read only if the filter [needs them](Self::needs_properties).
    #[inline]
    pub fn admits(&self, tag_hash: u32, properties: &str) -> bool {
        match self {
            Self::All => true,
            Self::Tags { hashes, .. } => hashes.binary_search(&tag_hash).is_ok(),
            Self::Sql { condition, .. } => condition.holds(properties),
        }
    }
}

/// Two spellings of one filter are equal.
impl PartialEq for Filter {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::All, Self::All) => true,
            (Self::Tags { hashes: these, .. }, Self::Tags { hashes: those, .. }) => these == those,
            (Self::Sql { condition: this, .. }, Self::Sql { condition: that, .. }) => this == that,
            _ => false,
        }
    }
}

/// No number in a filter is NaN.
impl Eq for Filter {}

impl TryFrom<(String, String)> for Filter {
    type Error = Refusal;

    fn try_from((language, text): (String, String)) -> Result<Self, Refusal> {
        Self::parse(&language, &text)
    }
}

impl From<Filter> for (String, String) {
    fn from(filter: Filter) -> Self {
        (if filter.needs_properties() { SQL } else { "" }.into(), filter.text().into())
    }
}

/// Clients disagree on what to trim from a subscribed tag. Trimming the most, from both the filter
/// and the message, never withholds a message that a client would have accepted.
fn trim(tag: &str) -> &str {
    tag.trim_matches(|c: char| c.is_whitespace() || c.is_control())
}

/// Stored with each message, so it is part of the format. 0 stands for no tag.
pub(crate) fn tag_hash(tag: Option<&str>) -> u32 {
    tag.map_or(0, |tag| crc32fast::hash(trim(tag).as_bytes()).max(1))
}
