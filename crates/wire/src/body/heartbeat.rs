//! What a client says about itself. Read loosely: C++ sends enums as ordinals and leaves out empty
//! lists, and Go sends null for them.

use std::fmt;

use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer};

use super::bounded::Limit;

const SPREAD: &str = "spread them over more client instances";
const CONSUMERS: Limit = Limit { most: 10_000, of: "consumers", fix: SPREAD };
const PRODUCERS: Limit = Limit { most: 10_000, of: "producer groups", fix: SPREAD };
/// Of all its consumers together. About as many as Java can fit in a frame.
const SUBSCRIPTIONS: Limit = Limit { most: 100_000, of: "subscriptions", fix: SPREAD };
/// Likewise together. Once parsed, a filter can take 60 times the bytes of its text.
const SQL_BYTES: Limit =
    Limit { most: 1 << 20, of: "bytes of SQL92 filters", fix: "shorten them, or use more client instances" };

#[derive(Debug, Deserialize)]
pub struct Heartbeat {
    #[serde(rename = "clientID")]
    pub client_id: String,
    #[serde(rename = "consumerDataSet", default, deserialize_with = "consumers")]
    pub consumers: Vec<ConsumerData>,
    #[serde(rename = "producerDataSet", default, deserialize_with = "producers")]
    pub producers: Vec<ProducerData>,
}

#[derive(Debug, Deserialize)]
pub struct ProducerData {
    #[serde(rename = "groupName")]
    pub group: String,
}

#[derive(Debug, Deserialize)]
pub struct ConsumerData {
    #[serde(rename = "groupName")]
    pub group: String,
    /// A push consumer, as opposed to one whose application pulls.
    #[serde(rename = "consumeType", default, deserialize_with = "is_push")]
    pub push: bool,
    #[serde(rename = "messageModel", default, deserialize_with = "is_broadcast")]
    pub broadcast: bool,
    #[serde(rename = "consumeFromWhere", default)]
    pub start_from: StartFrom,
    #[serde(rename = "subscriptionDataSet", default, deserialize_with = "subscriptions")]
    pub subscriptions: Vec<SubscriptionData>,
}

/// The tag hashes that come with this are left out: Java and Go compute them differently.
#[derive(Debug, Deserialize)]
pub struct SubscriptionData {
    pub topic: String,
    #[serde(rename = "subString", default, deserialize_with = "null_as_empty")]
    pub expression: String,
    #[serde(rename = "expressionType", default, deserialize_with = "null_as_empty")]
    pub expression_type: String,
}

/// Asks whether the broker can evaluate a subscription.
#[derive(Debug, Deserialize)]
pub struct SubscriptionCheck {
    #[serde(rename = "subscriptionData")]
    pub subscription: SubscriptionData,
}

/// Where a group that has no offset yet wants to begin.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum StartFrom {
    #[default]
    Last,
    First,
    Timestamp,
}

impl<'de> Deserialize<'de> for StartFrom {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match &*name_or_ordinal(deserializer)? {
            "CONSUME_FROM_FIRST_OFFSET" | "4" => Self::First,
            "CONSUME_FROM_TIMESTAMP" | "5" => Self::Timestamp,
            // Clients treat the three deprecated policies as this one too.
            _ => Self::Last,
        })
    }
}

fn consumers<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<ConsumerData>, D::Error> {
    let (mut count, mut sql_bytes) = (0, 0);
    CONSUMERS.read_checking(deserializer, |ConsumerData { subscriptions, .. }| {
        let sql = subscriptions.iter().filter(|it| it.expression_type == "SQL92");
        sql_bytes += sql.map(|it| it.expression.len()).sum::<usize>();
        count += subscriptions.len();
        SUBSCRIPTIONS.check(count).and_then(|()| SQL_BYTES.check(sql_bytes))
    })
}

fn producers<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<ProducerData>, D::Error> {
    PRODUCERS.read(deserializer)
}

fn subscriptions<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<SubscriptionData>, D::Error> {
    SUBSCRIPTIONS.read(deserializer)
}

/// Not read as a `serde_json::Value`, which would build any tree that stood here, at 100 times its size.
fn name_or_ordinal<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    struct Scalar;

    impl Visitor<'_> for Scalar {
        type Value = String;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a name or an ordinal")
        }

        fn visit_str<E: Error>(self, name: &str) -> Result<String, E> {
            Ok(name.into())
        }

        fn visit_u64<E: Error>(self, ordinal: u64) -> Result<String, E> {
            Ok(ordinal.to_string())
        }

        fn visit_i64<E: Error>(self, ordinal: i64) -> Result<String, E> {
            Ok(ordinal.to_string())
        }

        fn visit_unit<E: Error>(self) -> Result<String, E> {
            Ok(String::new())
        }
    }

    deserializer.deserialize_any(Scalar)
}

fn is_push<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    Ok(matches!(&*name_or_ordinal(deserializer)?, "CONSUME_PASSIVELY" | "1"))
}

fn is_broadcast<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    let model = name_or_ordinal(deserializer)?;
    Ok(model == "0" || model.eq_ignore_ascii_case("BROADCASTING"))
}

fn null_as_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
