//! The JSON bodies of requests, against what serde_json's own tree says of them.

use std::fmt::Debug;

use apogee_wire::body::{
    Acks, AssignmentQuery, ConsumeMode, GroupConfig, Heartbeat, IntegerKeys, LockRequest, StartFrom,
    SubscriptionCheck, write_json,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub fn check(input: &[u8]) {
    let tree = serde_json::from_slice(input).ok();
    let tree = tree.as_ref();
    if let Some((heartbeat, tree)) = read(input, tree).zip(tree) {
        says_what_its_tree_does(&heartbeat, tree);
    }
    if let Some((Acks { acks }, tree)) = read(input, tree).zip(tree) {
        assert!(!tree.is_object() || acks.len() == list(&tree["acks"]).len());
    }
    read::<SubscriptionCheck>(input, tree);
    read::<ConsumeMode>(input, tree);
    read::<AssignmentQuery>(input, tree);
    read::<LockRequest>(input, tree).inspect(reads_back);
    read::<GroupConfig>(input, tree).inspect(reads_back);
}

/// Spacing, escapes and the order of keys must make no difference.
fn read<T: DeserializeOwned + Debug>(input: &[u8], tree: Option<&Value>) -> Option<T> {
    let body: T = serde_json::from_slice(input).ok()?;
    if let Some(tree) = tree {
        let respelled: T = serde_json::from_str(&format!("{tree:#}")).unwrap();
        assert_eq!(format!("{body:?}"), format!("{respelled:?}"));
    }
    Some(body)
}

fn reads_back<T: Serialize + DeserializeOwned + Debug>(body: &T) {
    for keys in [IntegerKeys::Quoted, IntegerKeys::Bare] {
        let mut json = Vec::new();
        write_json(&mut json, body, keys);
        assert_eq!(format!("{body:?}"), format!("{:?}", serde_json::from_slice::<T>(&json).unwrap()));
    }
}

fn list(tree: &Value) -> &[Value] {
    tree.as_array().map_or(&[], |list| list)
}

/// serde also reads a struct from an array, which has no keys to compare by.
fn says_what_its_tree_does(heartbeat: &Heartbeat, tree: &Value) {
    if !tree.is_object() {
        return;
    }
    assert_eq!(tree["clientID"], heartbeat.client_id);
    assert_eq!(list(&tree["producerDataSet"]).len(), heartbeat.producers.len());
    let consumers = list(&tree["consumerDataSet"]);
    assert_eq!(consumers.len(), heartbeat.consumers.len());
    for (consumer, tree) in heartbeat.consumers.iter().zip(consumers).filter(|(_, tree)| tree.is_object()) {
        let is = |key: &str, name: &str, ordinal: u64| {
            tree[key] == name || tree[key] == ordinal || tree[key].as_str() == Some(&ordinal.to_string())
        };
        let model = tree["messageModel"].as_str().unwrap_or_default();
        assert_eq!(tree["groupName"], consumer.group);
        assert_eq!(consumer.push, is("consumeType", "CONSUME_PASSIVELY", 1));
        assert_eq!(
            consumer.broadcast,
            is("messageModel", "BROADCASTING", 0) || model.eq_ignore_ascii_case("BROADCASTING")
        );
        assert_eq!(
            [StartFrom::First, StartFrom::Timestamp].map(|start| consumer.start_from == start),
            [
                is("consumeFromWhere", "CONSUME_FROM_FIRST_OFFSET", 4),
                is("consumeFromWhere", "CONSUME_FROM_TIMESTAMP", 5)
            ]
        );
        assert_eq!(list(&tree["subscriptionDataSet"]).len(), consumer.subscriptions.len());
    }
}

pub fn samples() -> Vec<Vec<u8>> {
    [
        r#"{"clientID":"c","producerDataSet":[{"groupName":"p"}],"consumerDataSet":[{"groupName":"g",
            "consumeType":"CONSUME_PASSIVELY","messageModel":"Broadcasting","consumeFromWhere":"CONSUME_FROM_TIMESTAMP",
            "subscriptionDataSet":[{"topic":"t","subString":"*","expressionType":"TAG","codeSet":[1]}]}]}"#,
        r#"{"clientID":"\u4e2d","producerDataSet":null,"consumerDataSet":[{"groupName":"g","consumeType":1,
            "messageModel":0,"consumeFromWhere":4,"subscriptionDataSet":null}]}"#,
        r#"{"subscriptionData":{"topic":"t","subString":null,"expressionType":"SQL92"}}"#,
        r#"{"consumerGroup":"g","clientId":"c\n","mqSet":[{"brokerName":"","queueId":-1,"topic":"t"}]}"#,
        r#"{"topic":"t","consumerGroup":"g","clientId":"c","strategyName":"AVG","messageModel":"","mode":"POP"}"#,
        r#"{"acks":[{"c":"g","t":"t","q":0,"so":18446744073709551615,"pt":1,"b":"Aw=="}]}"#,
        r#"{"groupName":"g","consumeEnable":true,"consumeBroadcastEnable":null,"retryMaxTimes":16}"#,
    ]
    .map(Vec::from)
    .into()
}
