//! Which of a topic's messages a consumer wants.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::{quoted, refuse};
use crate::{Refusal, limits};

/// Tags are compared by hash, so that the index alone can answer. Every client compares the tags
/// themselves again, which makes a collision harmless.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Filter {
    #[default]
    All,
    Tags {
        expression: Arc<str>,
        /// Sorted.
        hashes: Arc<[u32]>,
    },
}

impl Filter {
    /// `language` is what RocketMQ calls the expression type; empty means tags.
    pub fn parse(language: &str, expression: &str) -> Result<Self, Refusal> {
        if expression.len() > limits::EXPRESSION_BYTES {
            refuse!(
                BadExpression,
                "the filter is longer than {} bytes; shorten it",
                limits::EXPRESSION_BYTES
            );
        }
        if !matches!(language, "" | "TAG") {
            refuse!(
                BadExpression,
                "filters of type {} are not supported; subscribe by tag",
                quoted(language)
            );
        }
        let tags = expression.split("||").map(trim).filter(|tag| !tag.is_empty());
        let mut hashes: Vec<_> = tags.map(|tag| tag_hash(Some(tag))).collect();
        if hashes.is_empty() || trim(expression) == "*" {
            return Ok(Self::All);
        }
        hashes.sort_unstable();
        Ok(Self::Tags { expression: expression.into(), hashes: hashes.into() })
    }

    pub(crate) fn admits(&self, tag_hash: u32) -> bool {
        match self {
            Self::All => true,
            Self::Tags { hashes, .. } => hashes.binary_search(&tag_hash).is_ok(),
        }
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
