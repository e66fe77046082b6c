//! What a client says about itself. Read loosely: C++ sends enums as ordinals and leaves out empty
//! lists, and Go sends null for them.

use serde::{Deserialize, Deserializer};
use serde_json::Value;

#[derive(Debug, Deserialize)]
pub struct Heartbeat {
    #[serde(rename = "clientID")]
    pub client_id: String,
    #[serde(rename = "consumerDataSet", default, deserialize_with = "null_as_empty")]
    pub consumers: Vec<ConsumerData>,
    #[serde(rename = "producerDataSet", default, deserialize_with = "null_as_empty")]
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
    #[serde(rename = "subscriptionDataSet", default, deserialize_with = "null_as_empty")]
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

fn name_or_ordinal<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(match Value::deserialize(deserializer)? {
        Value::String(name) => name,
        other => other.to_string(),
    })
}

fn is_push<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    Ok(matches!(&*name_or_ordinal(deserializer)?, "CONSUME_PASSIVELY" | "1"))
}

fn is_broadcast<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    let model = name_or_ordinal(deserializer)?;
    Ok(model == "0" || model.eq_ignore_ascii_case("BROADCASTING"))
}

fn null_as_empty<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
