//! One more of something than the server keeps.

use std::time::Duration;

use apogee_broker::limits;
use apogee_client::{Connection, Error, Pull};
use apogee_wire::code::request;
use serde_json::json;

use super::confined::{DESCRIPTORS, confined};
use super::expect_refusal;
use crate::harness::{outgoing, pull, pulled, send};

/// Queues `count` requests with `queue`, all of which must succeed.
async fn repeat(connection: &mut Connection, count: usize, queue: impl Fn(&mut Connection, usize)) {
    (0..count).for_each(|number| queue(connection, number));
    let mut answered = 0;
    while answered < count {
        connection.exchange(|response| response.check().map(|()| answered += 1)).await.unwrap();
    }
}

#[tokio::test]
async fn a_topic_past_the_limit_is_refused_until_one_is_deleted() {
    confined(async |_, connection| {
        let put = |connection: &mut Connection, number| {
            let request = connection.request(request::PUT_TOPIC, 0).number("topic", number);
            request.number("readQueueNums", 1).number("writeQueueNums", 1).number("perm", 6).finish();
        };
        // The bystander has one.
        repeat(connection, limits::TOPICS - 1, put).await;
        put(connection, limits::TOPICS);
        expect_refusal(connection, "limit of 200000 topics; put 200000 on another").await;
        connection.send(0, outgoing("new", 0), |out| out.push(0));
        expect_refusal(connection, "limit of 200000 topics").await;

        connection.request(request::DELETE_TOPIC, 0).number("topic", 0).finish();
        connection.response(|response| response.check()).await.unwrap();
        send(connection, outgoing("new", 0), b"m").await.unwrap();
        let refusal = connection.put_topic("new", 4097).await.unwrap_err();
        assert!(refusal.to_string().contains("at most 4096 queues"), "{refusal}");
    })
    .await;
}

#[tokio::test]
async fn a_group_past_the_limit_is_refused() {
    confined(async |_, connection| {
        let put = |connection: &mut Connection, number| {
            let body = format!(r#"{{"groupName":"{number}"}}"#);
            connection.request(request::PUT_GROUP, 0).body(|out| out.extend(body.as_bytes()));
        };
        // The bystander has one.
        repeat(connection, limits::GROUPS - 1, put).await;
        put(connection, limits::GROUPS);
        expect_refusal(connection, "limit of 100000 groups; put 100000 on another").await;
        connection.pull(0, Pull { group: "new", ..pull(0, 0) });
        expect_refusal(connection, "limit of 100000 groups").await;
        let heartbeat = json!({"clientID": "c", "consumerDataSet": [{"groupName": "new"}]}).to_string();
        connection.request(request::HEARTBEAT, 0).body(|out| out.extend(heartbeat.as_bytes()));
        expect_refusal(connection, "limit of 100000 groups").await;
    })
    .await;
}

#[tokio::test]
async fn a_waiting_pull_past_the_limit_is_refused_on_its_own_connection_alone() {
    const QUEUES: u32 = limits::QUEUES_PER_TOPIC;
    let waiting = |queue| Pull { topic: "wide", wait: Duration::from_secs(60), ..pull(queue, 0) };
    confined(async |server, connection| {
        connection.put_topic("wide", QUEUES).await.unwrap();
        (0..100_000).for_each(|number| connection.pull(0, waiting(number % (QUEUES - 1))));
        connection.pull(0, waiting(0));
        expect_refusal(connection, "limit of 100000 waiting pulls").await;

        let other = &mut server.connect().await;
        other.pull(0, waiting(QUEUES - 1));
        // Its answer shows that the pull before it is waiting.
        other.put_topic("wide", QUEUES).await.unwrap();
        send(connection, outgoing("wide", QUEUES - 1), b"m").await.unwrap();
        assert_eq!(pulled(other).await, [b"m"]);
    })
    .await;
}

#[tokio::test]
async fn a_connection_past_the_limit_is_closed_until_another_leaves() {
    confined(async |server, _| {
        let served = async || {
            let mut connection = server.connect().await;
            match connection.put_topic("t", 4).await {
                Err(Error::Broken(_)) => None,
                answer => answer.map(|()| Some(connection)).unwrap(),
            }
        };
        let mut seated = Vec::new();
        for _ in 0..2 * DESCRIPTORS {
            seated.extend(served().await);
        }
        // The store keeps 128 descriptors, and two connections were open already.
        assert_eq!(seated.len(), DESCRIPTORS - 128 - 2);
        assert_eq!(server.log().matches("the limit is reached; raise `ulimit -n`").count(), 1);

        seated.pop();
        while served().await.is_none() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}
